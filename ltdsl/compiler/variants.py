"""A variant is the study again, with its lines in place of their namesakes."""

from ltdsl.compiler.findings import refuse
from ltdsl.diagnostics import Label
from ltdsl.syntax import nodes as n


def _namesake(statement: n.Statement) -> object:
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
        ):
            return type(statement), statement.name.name
        case n.Assume():
            return n.Assume, statement.name.name, statement.claim
        case n.Include():
            return n.Include, statement.label
        case n.Unit():
            return n.Unit, statement.role
        case n.EstimateLine() | n.MsmLine():
            return type(statement)
    return None


def varied(statements: tuple[n.Statement, ...], variant: n.Variant) -> tuple[n.Statement, ...]:
    """The variant's own spec. A line takes its namesake's place, or else comes last."""
    replacing: dict[object, list[n.Statement]] = {}
    for statement in variant.statements:
        if _namesake(statement) in (None, (n.Setting, "decimal")):
            hint = "a variant may change models, features, regimes, eligibility, estimates and settings"
            raise refuse("variant", "a variant keeps the study's data and timeline", statement.span, hint)
        replacing.setdefault(_namesake(statement), []).append(statement)
    _check_criteria(statements, variant)
    merged: list[n.Statement] = []
    replaced = set(replacing)
    for statement in statements:
        if _namesake(statement) in replaced:
            merged += replacing.pop(_namesake(statement), [])
        elif not isinstance(statement, n.Variant):
            merged.append(statement)
    return (*merged, *(statement for added in replacing.values() for statement in added))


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
