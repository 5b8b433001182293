"""The name under the cursor: where it is declared, and when it is known."""

from collections.abc import Iterator

from ltdsl.compiler.dated.model import LATE
from ltdsl.compiler.findings import TooLargeError, spelled
from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import INTERVENTIONS, Variable, before
from ltdsl.compiler.values import INVALID
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import Source, listing
from ltdsl.syntax import nodes as n
from ltdsl.syntax.parser import parse

ROLES = {
    "baseline": "a baseline variable",
    "measure": "a covariate",
    "decide": "a decision",
    "censor": "a cause of censoring",
    "competing": "a competing event",
    "event": "the outcome, an event",
    "outcome": "the outcome",
}
_MOST_LAGS = 12
_MOST_TIMES = 100
_MOST_LINES = 8


def _declarations(parts: list[n.Located]) -> Iterator[tuple[n.Name, n.Located]]:
    """Each declared name with its statement. Groups come first, as a timeline line may repeat their names."""
    for part in parts:
        if isinstance(part, n.GroupLine | n.FeatureLine | n.RegimeLine | n.LearnerLine | n.TableLine | n.Each):
            yield part.name, part
        if isinstance(part, n.CodesLine):
            yield part.name, part
        if isinstance(part, n.RegimeLine):
            yield from ((name, part) for name, _ in part.parameters)
    groups = {part.name.name: part.members for part in parts if isinstance(part, n.GroupLine)}
    for line in (part for part in parts if isinstance(part, n.Line)):
        for name in (name for item in line.items for name in item.names):
            yield from ((member, line) for member in groups.get(name.name, (name,)))


def declaration_at(source: Source, offset: int) -> tuple[n.Name, n.Name, n.Located] | None:
    """The name at an offset, the name that declares it, and the declaring statement."""
    parts = list(n.walk(parse(source).statements))
    around = [part for part in parts if part.span.start <= offset <= part.span.end]
    used = next((part for part in around if isinstance(part, n.Name)), None)
    if used is None:
        return None
    statement = [part for part in around if isinstance(part, n.Statement)][-1]
    members = (member for part in ("regimes", "references", "over") for member in getattr(statement, part, ()))
    means_regime = any(member in around for member in members)

    tests = (part for part in around if isinstance(part, n.Operation) and part.operator in ("in", "listed"))
    means_list = isinstance(statement, n.CodesLine) or any(used in test.operands[1:] for test in tests)

    def rank(declared: n.Name, by: n.Located) -> tuple[bool, ...]:
        """One word may name a regime, a parameter and a variable, and a variant may declare it again."""
        is_regime = isinstance(by, n.RegimeLine) and by.name is declared
        is_near = any(isinstance(part, n.Variant) and by in part.statements for part in around)
        return (
            declared is used,
            is_regime == means_regime,
            isinstance(by, n.CodesLine) == means_list,
            by is statement or is_near,
        )

    found = [
        (declared, by)
        for declared, by in _declarations(parts)
        if declared.name == (used.name.partition(".")[0] if isinstance(by, n.TableLine) else used.name)
        and (not isinstance(by, n.RegimeLine) or by is statement or (by.name is declared and means_regime))
    ]
    return (used, *max(found, key=lambda pair: rank(*pair))) if found else None


def description(program: Program | None, name: n.Name, statement: n.Located) -> str:
    """Markdown: the declaring statement, and what each decision can know of it."""
    written = statement.span.text.partition("{")[0] if isinstance(statement, n.Each) else statement.span.text
    paragraphs = [f"````ltm\n{written.strip()[:500]}\n````"]
    program = program and program.other_outcomes.get(name.name, program)
    if program and isinstance(statement, n.Line) and (variable := program.timeline.variables.get(name.name)):
        kind = f" ({variable.kind})" * bool(variable.kind)
        when = program.timeline.at(*variable.nodes) or " once"
        paragraphs.append(
            f"`{name.name}` is {ROLES[variable.role]}{kind}, known from line {statement.span.line} on,{when}."
        )
    elif program and isinstance(statement, n.FeatureLine) and name.name in program.resolver.features:
        value = program.resolver.resolve(name, Scope(len(program.timeline.times) - 1))
        if value is INVALID:
            return paragraphs[0]
        inputs = listing(program.timeline.variables_in(value.inputs)) or "none"
        paragraphs.append(f"`{name.name}` is a feature, known when the last of its inputs is: {inputs}.")
    else:
        return paragraphs[0]
    readers = [v for v in program.timeline.variables.values() if v.role in INTERVENTIONS and not v.name.endswith(LATE)]
    paragraphs.append("\n".join(f"- {_latest(program, name, reader)}" for reader in readers[:_MOST_LINES]))
    return "\n\n".join(paragraphs)


def _latest(program: Program, name: n.Name, reader: Variable) -> str:
    timeline, place = program.timeline, f"At `{reader.role} {reader.name}`"
    variable = timeline.variables.get(name.name)
    repeats = timeline.has_block and (variable is None or variable.repeated)
    nodes = reader.nodes[:: 1 + len(reader.nodes) // _MOST_TIMES]
    for lag in range(min(_MOST_LAGS, len(timeline.times) // 2) + 1 if repeats else 1):
        try:
            values = [program.resolver.resolve(name, Scope(node.index - lag)) for node in nodes]
        except TooLargeError:
            return f"{place}, it is too large to work out"
        if not any(value.inputs & ~before(node.position) for value, node in zip(values, nodes, strict=True)):
            latest = f"{spelled(name.name)}[{timeline.clock}{f'-{lag}' * bool(lag)}]"
            return f"{place}, the latest known value is `` {latest} ``" if repeats else f"{place}, it is known"
    return f"{place}, it is **not yet known**"
