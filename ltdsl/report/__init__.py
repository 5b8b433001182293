"""Showing studies and results to people."""

from importlib.util import find_spec

from ltdsl.diagnostics import DataError, Diagnostic


def require_extra() -> None:
    for module in ("jinja2", "matplotlib"):
        if find_spec(module) is None:
            message = f"reports and figures need `{module}`, which is not installed"
            raise DataError(Diagnostic("missing-extra", message, None, 'pip install "ltdsl[report]"'))
