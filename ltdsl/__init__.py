"""A small language for longitudinal causal studies.

study = ltdsl.load("study.ltm")
result = study.run(frame)
result.estimates
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ltdsl.diagnostics import DataError, Diagnostic, SpecError
from ltdsl.util.version import __version__ as __version__

if TYPE_CHECKING:
    from ltdsl.result import Result
    from ltdsl.study import Study, compile, load

__all__ = ["DataError", "Diagnostic", "Result", "SpecError", "Study", "compile", "load"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `ltdsl lint` starts without Polars or NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'ltdsl' has no attribute {name!r}")
    return getattr(import_module("ltdsl.result" if name == "Result" else "ltdsl.study"), name)


def __dir__() -> list[str]:
    return __all__
