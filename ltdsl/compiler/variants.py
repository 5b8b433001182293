"""A variant is the study again, with its lines in place of their namesakes."""

from ltdsl.compiler.findings import refuse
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
            | n.Assume()
            | n.RegimeLine()
            | n.NumeratorLine()
            | n.Setting()
        ):
            return type(statement), statement.name.name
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
        if _namesake(statement) is None:
            hint = "a variant may change models, features, regimes, eligibility, estimates and settings"
            raise refuse("variant", "a variant keeps the study's data and timeline", statement.span, hint)
        replacing.setdefault(_namesake(statement), []).append(statement)
    merged: list[n.Statement] = []
    replaced = set(replacing)
    for statement in statements:
        if _namesake(statement) in replaced:
            merged += replacing.pop(_namesake(statement), [])
        elif not isinstance(statement, n.Variant):
            merged.append(statement)
    return (*merged, *(statement for added in replacing.values() for statement in added))
