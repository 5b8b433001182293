"""Files that a checkout holds outside the package, and a wheel inside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def _find(in_wheel: str, in_checkout: str) -> Path:
    return _PACKAGE / in_wheel if (_PACKAGE / in_wheel).exists() else _PACKAGE.parent / in_checkout


GRAMMAR = _find("syntax/ltm.lark", "grammar/ltm.lark")
RULE_PAGES = _find("rule_pages", "docs/rules")
