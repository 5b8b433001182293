"""With several outcomes, each is the study again with the others absent."""

from collections.abc import Collection, Iterator
from typing import Any

from ltdsl.compiler.declarations import read_groups
from ltdsl.compiler.findings import TooLargeError, refuse, unknown
from ltdsl.compiler.program import Program
from ltdsl.compiler.sources import recodes
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.timeline import OUTCOMES
from ltdsl.compiler.variants import Statements, namesake, timeline_lines, with_items
from ltdsl.diagnostics import Diagnostic, Label
from ltdsl.syntax import nodes as n
from ltdsl.util import limits


class OutcomeSpecs:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._groups = spec, read_groups(spec)
        lines = [line for line in timeline_lines(spec.statements) if line.role in OUTCOMES]
        self._items = {name.name: item for line in lines for item in line.items for name in self._members(item.names)}
        if len(self._items) > limits.OUTCOMES:
            raise TooLargeError(f"a spec has at most {limits.OUTCOMES} outcomes", lines[-1].span, "write several specs")
        self.controls = {name.name: name for line in spec.all(n.Control) for name in self._members(line.names)}
        self.names = sorted(self._items, key=self.controls.__contains__)
        """In the order of the spec, with the controls last."""
        for part in n.walk(spec.statements) if self.names else ():
            named = part.names if isinstance(part, n.Control) else getattr(part, "outcomes", ())
            for name in (name for name in self._members(named) if name.name not in self._items):
                spec.findings.add(unknown(name, "an outcome", self._items))

    def _members(self, names: tuple[n.Name, ...]) -> list[n.Name]:
        return [member for name in names for member in self._groups.get(name.name, (name,))]

    def alone(self, name: str) -> Statements:
        """The spec of this outcome."""
        statements = tuple(self._kept(self._spec.statements, name))
        for line in timeline_lines(statements) if len(self.names) > 1 else ():
            for item in (item for item in line.items if item.definition):
                with self._spec.findings.collect():
                    self._check_definition(item, name)
        return statements

    def _kept(self, statements: Statements, name: str) -> Iterator[n.Statement]:
        def own(line: n.Line, named: n.Name) -> tuple[()] | None:
            return () if named.name != name and named.name in self._items and line.role in OUTCOMES else None

        line: Any
        for line in with_items(statements, self._groups, own):
            match line:
                case n.Variant() if line.statements:
                    if kept := tuple(self._kept(line.statements, name)):
                        yield line if kept == line.statements else n.Variant(line.span, line.name, kept)
                case n.Include() | n.EstimateLine() if line.outcomes:
                    yield from [line] * any(named.name == name for named in self._members(line.outcomes))
                case n.ModelLine() | n.Assume() if name in (about := self._subjects(line.name)):
                    renamed = n.changed(line, name=n.Name(line.name.span, name))
                    if line.name.name == name:
                        yield line
                    elif namesake(renamed) not in map(namesake, statements):  # its own line wins over its group's
                        yield renamed
                case n.ModelLine() | n.Assume() if about:
                    pass
                case n.GroupLine() if line in self._spec.statements and (about := self._subjects(line.name)) - {name}:
                    yield from [n.changed(line, members=(n.Name(line.span, name),))] * (name in about)
                case n.MsmLine() if (about := self._subjects(*_response(line))) and name not in about:
                    pass
                case _:
                    yield line

    def _subjects(self, *names: n.Name) -> set[str]:
        """The outcomes that a line is about: it names one, or a group of nothing else."""
        about = {member.name for member in self._members(names)}
        return about if about <= self._items.keys() else set()

    def _check_definition(self, item: n.Item, name: str) -> None:
        """Where another outcome is absent, its name would mean a column, which may hold something else."""
        assert item.definition
        for used in map(n.name_of, n.references(item.definition)):
            other = self._items.get(used.name) if used.name != name else None
            if other and other is not item and other.definition and not recodes(used.name, other):
                message = f"`{used.name}` is another outcome, and each is studied with the others absent"
                hint = f"write its definition here: `{other.definition.span.one_line}`"
                raise refuse("outcomes", message, used.span, hint, Label(other.span, "defined here"))

    def explained(self, error: Diagnostic) -> Diagnostic:
        """An outcome's name is unknown in the others' studies."""
        name = error.span.text.strip("`") if error.span and error.code == "unknown-name" else ""
        if name not in self._items or len(self.names) < 2 or not error.message.startswith(f"`{name}` is not"):
            return error
        message = f"this line holds for every outcome, but `{name}` is absent from the others' studies"
        hint = "an event that ends their follow-up is `competing`; to adjust for it, `measure` it under another name"
        return Diagnostic("outcomes", message, error.span, hint)

    def check_controls(self, programs: dict[str, Program]) -> None:
        for name, program in programs.items():
            for study in program.with_variants:
                study.is_control = name in self.controls
            if program.is_control and not any(contrast.reference for contrast in program.contrasts):
                message = f"no `estimate` line compares two regimes for the control `{name}`"
                hint = "only a comparison can show an effect: add a line such as `estimate always vs never`"
                self._spec.findings.add(refuse("outcomes", message, self.controls[name].span, hint))


def drop_idle_variants(programs: Collection[Program]) -> None:
    """A variant of a list or a table that only other outcomes read is none of this one's."""

    def is_idle(variant: n.Variant, program: Program) -> bool:
        return all(isinstance(x, n.TableLine | n.CodesLine) and not program.reads(x) for x in variant.statements)

    changing = {
        variant.name for own in programs for variant, each in own.variants.items() if not is_idle(variant, each)
    }
    for own in programs:
        own.variants = {v: each for v, each in own.variants.items() if not (v.name in changing and is_idle(v, each))}


def _response(line: n.MsmLine) -> list[n.Name]:
    return [n.name_of(reference) for reference in n.references(line.response)]
