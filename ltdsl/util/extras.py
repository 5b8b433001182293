"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from ltdsl.diagnostics import DataError, Diagnostic


def extra(module: str, name: str, needed_by: str) -> Any:
    """The module, or an error that names the extra which brings it."""
    try:
        return import_module(module)
    except ImportError:
        message = f"{needed_by} needs `{module}`, which is not installed"
        raise DataError(Diagnostic("missing-extra", message, None, f'pip install "ltdsl[{name}]"')) from None
