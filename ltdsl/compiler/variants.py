"""A variant is the study again, with its lines in place of their namesakes."""

from collections.abc import Callable, Iterator
from itertools import groupby

from ltdsl.compiler.declarations import Groups, read_groups
from ltdsl.compiler.findings import duplicate, refuse, unknown
from ltdsl.compiler.spec import Spec
from ltdsl.diagnostics import Label
from ltdsl.syntax import nodes as n

Statements = tuple[n.Statement, ...]
_DEFINING = n.Line | n.TableLine | n.Clock | n.CodesLine | n.Vocabulary | n.GroupLine
_INTERCHANGEABLE = {"censor", "competing"}


def namesake(statement: n.Statement) -> object:
    """What a statement has in common with the lines that it replaces."""
    match statement:
        case n.ModelLine(name=name, after=after, at=at):
            return n.ModelLine, name.name, after and after.name, at and "".join(at.span.text.split())
        case (
            n.FeatureLine()
            | n.GroupLine()
            | n.LearnerLine()
            | n.Known()
            | n.RegimeLine()
            | n.NumeratorLine()
            | n.Setting()
            | n.TableLine()
            | n.CodesLine()
        ):
            return type(statement), statement.name.name
        case n.Assume():
            return n.Assume, statement.name.name, statement.claim
        case n.Include():
            return n.Include, statement.label
        case n.Unit():
            return n.Unit, statement.role
        case n.EstimateLine() | n.MsmLine() | n.Clock() | n.Vocabulary() | n.TrialsLine():
            return type(statement)
    return None


def varied(spec: Spec, variant: n.Variant) -> Statements:
    """The variant's own spec. A line takes its namesake's place, or else comes last."""
    replacing: dict[object, list[n.Statement]] = {}
    for statement in (statement for statement in variant.statements if not isinstance(statement, n.Line)):
        if isinstance(statement, n.Each):
            hint = "write its lines without the block: each takes its namesake's place, and the grid follows the clock"
            raise refuse("variant", "a variant keeps the study's length of follow-up", statement.times.span, hint)
        if namesake(statement) in (None, (n.Setting, "decimal")):
            hint = "it may change definitions, models, regimes, eligibility, estimates and the other settings"
            raise refuse("variant", "a variant shares this line with the study", statement.span, hint)
        replacing.setdefault(namesake(statement), []).append(statement)
    _check_criteria(spec.statements, variant)
    merged: list[n.Statement] = []
    replaced = set(replacing)
    for statement in spec.statements:
        if namesake(statement) in replaced:
            merged += replacing.pop(namesake(statement), [])
        elif not isinstance(statement, n.Variant):
            merged.append(statement)
    if n.Clock in replacing:
        raise refuse("variant", "the study has no clock to replace", replacing[n.Clock][0].span, "write another spec")
    statements = (*merged, *(statement for added in replacing.values() for statement in added))
    return _redefined(Spec(spec.source, statements, spec.findings), variant)


def redefines(variant: n.Variant) -> bool:
    """Whether the timeline's values may be others than the study's."""
    return any(isinstance(line, _DEFINING) for line in variant.statements)


def timeline_lines(statements: Statements) -> Iterator[n.Line]:
    for statement in statements:
        inner = statement.statements if isinstance(statement, n.Each) else (statement,)
        yield from (line for line in inner if isinstance(line, n.Line))


def with_items(
    statements: Statements, groups: Groups, change: Callable[[n.Line, n.Name], tuple[n.Line, ...] | None]
) -> Statements:
    """The statements, with what `change` gives in a variable's place; None keeps it. What is unchanged is the same."""

    def parts(line: n.Line) -> Iterator[n.Line]:
        for item in line.items:
            names = [member for name in item.names for member in groups.get(name.name, (name,))]
            for lines, alike in groupby(names, lambda name: change(line, name)):
                yield from [_with_names(line, item, *alike)] if lines is None else lines

    changed: list[n.Statement] = []
    for statement in statements:
        if isinstance(statement, n.Each):
            inner = with_items(statement.statements, groups, change)
            changed.append(statement if inner == statement.statements else n.changed(statement, statements=inner))
        elif isinstance(statement, n.Line):
            names = (m for item in statement.items for name in item.names for m in groups.get(name.name, (name,)))
            changed += [statement] if all(change(statement, name) is None for name in names) else parts(statement)
        else:
            changed.append(statement)
    return tuple(changed)


def _with_names(line: n.Line, item: n.Item, *names: n.Name) -> n.Line:
    return n.changed(line, items=(n.changed(item, names=names),))


def _redefined(spec: Spec, variant: n.Variant) -> Statements:
    """Each variable of a variant's timeline line stands where the study has it. Only a baseline one can be new."""
    groups, own, declared = read_groups(spec), dict[str, n.Line](), dict[str, n.Line]()
    for line in timeline_lines(variant.statements):
        for item in line.items:
            names = [member for name in item.names for member in groups.get(name.name, (name,))]
            if item.definition and len(names) > 1:
                raise refuse("timeline", "a definition belongs to one name", item.span, "give each name its own")
            for name in names:
                if name.name in own:
                    raise duplicate(f"`{name.name}`", name.span, own[name.name].items[0].span)
                own[name.name] = _with_names(line, item, name)
    if not own:
        return spec.statements

    def replacement(line: n.Line, name: n.Name) -> tuple[n.Line] | None:
        declared[name.name] = line
        return (own[name.name],) if name.name in own else None

    statements = with_items(spec.statements, groups, replacement)
    for line in own.values():
        (name,) = line.items[0].names
        if (first := declared.get(name.name)) is None and line.role != "baseline":
            hint = "only a `baseline` variable can be added: any other takes the place of its namesake"
            raise unknown(name, "a variable of the study", declared, hint)
        if first and first.role != line.role and {first.role, line.role} != _INTERCHANGEABLE:
            message = f"`{name.name}` is declared by `{first.role}` in the study"
            hint = "keep that keyword: only `censor` and `competing` can take each other's place"
            raise refuse("variant", message, line.span, hint, Label(first.span, "declared here"))
    added = [line for name, line in own.items() if name not in declared]
    lines = [(place, line) for place, line in enumerate(statements) if isinstance(line, n.Line | n.Each)]
    place = next((place for place, line in lines if getattr(line, "role", None) != "baseline"), 0)
    return (*statements[:place], *added, *statements[place:])


def _check_criteria(statements: tuple[n.Statement, ...], variant: n.Variant) -> None:
    """An `include` without a label could be meant to add to the study's, or to replace them."""
    own = [line for line in variant.statements if isinstance(line, n.Include) and line.label is None]
    if not own or any(isinstance(line.condition, n.Constant) for line in own):
        return
    restated = {_subject(part) for line in own for part in _parts(line.condition)}
    for line in (line for line in statements if isinstance(line, n.Include) and line.label is None):
        for part in (part for part in _parts(line.condition) if _subject(part) not in restated):
            message = f"this line would replace the study's criterion `{part.span.one_line}`, as neither has a label"
            hint = f'to keep both, write `include "{variant.name}" when {own[0].condition.span.one_line}`; '
            hint += "to lift the study's, add `include when 1` to the variant"
            raise refuse("variant", message, own[0].span, hint, Label(part.span, "would be dropped"))


def _parts(condition: n.Expression) -> list[n.Expression]:
    if isinstance(condition, n.Operation) and condition.operator == "and":
        return [part for operand in condition.operands for part in _parts(operand)]
    return [condition]


def _subject(condition: n.Expression) -> tuple[str, ...]:
    """What a criterion is about. `age >= 65` restates `age >= 18`, and `age < 50` does not."""
    match condition:
        case n.Operation(operator="<" | "<=" | ">" | ">=" | "==" as operator, operands=[left, n.Constant()]):
            return "".join(left.span.text.split()), operator[0]
    return ("".join(condition.span.text.split()),)
