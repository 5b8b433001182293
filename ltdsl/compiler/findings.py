"""Collect the compiler's errors, so that one run reports all independent ones."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ltdsl.diagnostics import Diagnostic, Label, Span, SpecError, listing, suggestion
from ltdsl.syntax.nodes import Name
from ltdsl.util import limits


class TooLargeError(Exception):
    """A limit was passed: compiling stops at once."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        self.diagnostic = Diagnostic("limit", message, span, hint)


def refuse(code: str, message: str, span: Span | None, hint: str = "", *related: Label) -> SpecError:
    return SpecError(Diagnostic(code, message, span, hint, related=related))


def unknown(name: Name, what: str, known: Iterable[str], hint: str = "") -> SpecError:
    known = list(known)
    close = suggestion(name.name, known)
    hint = f"did you mean `{close}`?" if close else hint or f"the choices are {listing(known, 12) or 'none'}"
    message = f"`{name.name}` is not {what}"
    return SpecError(Diagnostic("unknown-name", message, name.span, hint, fix=close and spelled(close)))


def duplicate(what: str, span: Span, first: Span, hint: str = "remove or rename one") -> SpecError:
    return refuse("duplicate", f"{what} is given twice", span, hint, Label(first, "first given here"))


def spelled(name: str) -> str:
    """A name as a spec must write it."""
    is_plain = name[:1].isidentifier() and name.replace(".", "_").isidentifier() and ".." not in name
    return name if is_plain and name not in ("if", "not") else f"`{name}`"


class Findings:
    def __init__(self) -> None:
        self._by_place: dict[tuple[str, Span | None, str], Diagnostic] = {}
        self.steps_left: float = limits.COMPILE_STEPS

    def spend(self, steps: int, span: Span | None = None) -> None:
        """Count work against the limit, which a study shares with its variants."""
        self.steps_left -= steps
        if self.steps_left < 0:
            message = f"written out at every time, the spec takes more than {limits.COMPILE_STEPS:,} steps to compile"
            raise TooLargeError(message, span, "use a coarser grid, shorter windows, or fewer regimes or variants")

    def add(self, error: SpecError) -> None:
        # A statement is compiled at every time, and would otherwise repeat its error at each.
        for found in error.diagnostics:
            self._by_place.setdefault((found.code, found.span, "" if found.span else found.message), found)
        if len(self._by_place) >= limits.ERRORS:
            raise TooLargeError(f"checking stops after {limits.ERRORS} errors", None, "correct these to see the rest")

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Note an error raised within the block, and carry on after it."""
        try:
            yield
        except SpecError as error:
            self.add(error)

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self._by_place.values())
