"""A variant with another length of period asks the study's question, about the same days from time zero."""

from collections.abc import Iterator
from fractions import Fraction

from ltdsl.compiler.dated.reader import length
from ltdsl.compiler.findings import refuse
from ltdsl.compiler.grid import grid_of, indices_of
from ltdsl.compiler.operators import CHANCE
from ltdsl.compiler.program import OtherPeriod
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.variants import Statements, timeline_lines
from ltdsl.diagnostics import Label, literal
from ltdsl.syntax import nodes as n

_DEFINING = n.RegimeLine | n.Known | n.Include | n.Line  # what is estimated, and not only how


def regridded(study: Spec, variant: n.Variant, statements: Statements) -> tuple[Statements, OtherPeriod | None]:
    """The variant's statements, with a grid as long as the study's, and the study's horizons on it."""
    own = next((line for line in variant.statements if isinstance(line, n.Clock)), None)
    clock, block = study.single(n.Clock, "clock"), study.single(n.Each, "each")
    if not (own and clock and block):
        return statements, None
    old, new, grid = length(clock.every), length(own.every), grid_of(block.times)
    theirs = Label(clock.every.span, "the study's period")
    if own.every.unit != clock.every.unit:  # months differ in length, and a rate is per unit
        hint = f"give it in {clock.every.unit}s too, or the study's in {own.every.unit}s"
        raise refuse("variant", "this period is in another unit than the study's", own.every.span, hint, theirs)
    if old == new or not (old.in_days and new.in_days):
        return statements, None
    ratio = Fraction(sum(old), sum(new))

    def count(index: int) -> int:
        """Of the variant's periods, up to the end of one of the study's."""
        if (periods := (index + 1) * ratio).denominator > 1:
            end = f"{literal((index + 1) * clock.every.amount)} {clock.every.unit}s"
            message = f"no period of {own.every.span.one_line} ends at {end}, as the study's"
            message += " follow-up does" if index + 1 == len(grid) else " estimate does"
            raise refuse("variant", message, own.every.span, "choose a length that divides it", theirs)
        return int(periods)

    old_step = grid[1] - grid[0] if len(grid) > 1 else 1
    step = 1.0 if round(old_step, 9) == 1 else own.every.amount
    span = own.every.span
    times = n.Times(span, (n.Stretch(span, grid[0], grid[0] + (count(len(grid) - 1) - 1) * step, step),))
    new_grid = grid_of(times)
    ends = (((index + 1) * ratio, time) for index, time in enumerate(grid))
    in_study = {new_grid[int(periods) - 1]: time for periods, time in ends if periods.denominator == 1}

    def carried_over(line: n.Statement) -> n.Statement:
        if isinstance(line, n.Each):
            return n.changed(line, times=times)
        if not (isinstance(line, n.EstimateLine) and line.at):
            return line
        if line not in variant.statements:
            at = (n.Constant(line.at.span, new_grid[count(index) - 1]) for index in indices_of(grid, line.at))
            return n.changed(line, at=n.Times(line.at.span, tuple(at)))
        for index in (index for index in indices_of(new_grid, line.at) if new_grid[index] not in in_study):
            end = f"{literal((index + 1) * own.every.amount)} {own.every.unit}s"
            hint = "these times are on the variant's grid; without this line, it takes the study's horizons"
            raise refuse("variant", f"none of the study's periods ends at {end}", line.at.span, hint, theirs)
        return line

    for part in _counting(statements, block.name.name, grid[0]):
        if not variant.span.start <= part.span.start < variant.span.end:
            message = f'this counts periods, which have another length in the variant "{variant.name}"'
            hint = f"write its line again in the variant, for periods of {own.every.span.one_line}"
            study.findings.add(refuse("variant", message, part.span, hint, Label(span, "the variant's period")))
    return tuple(map(carried_over, statements)), OtherPeriod(in_study, float(old_step / step / ratio))


def _counting(statements: Statements, clock: str, first: float) -> Iterator[n.Located]:
    """What means another span of days when the period does. "Now", "before" and "at first" do not."""
    features = {line.name.name: line.expression for line in statements if isinstance(line, n.FeatureLine)}

    def within(part: object) -> Iterator[n.Located]:
        plain: set[n.Located] = set()
        for inner in n.walk(part):
            match inner:
                case n.Subscript(at=at) if "".join(at.span.text.split()) in (clock, f"{clock}-1", literal(first)):
                    plain.update(n.walk(at))
                case n.Subscript() | n.Window():
                    plain.update(n.walk(inner))
                    yield inner
                case n.Call(function=n.Name(name=name)) if name in CHANCE:
                    yield inner
                case n.Name(name=name) if name == clock and inner not in plain:
                    yield inner
                case n.Name(name=name) if name in features:
                    yield from within(features.pop(name))

    for line in (*(line for line in statements if not isinstance(line, n.Line | n.Each)), *timeline_lines(statements)):
        if isinstance(line, n.MsmLine):
            yield line
        elif isinstance(line, _DEFINING):
            yield from within(line)
        for times in (part for part in vars(line).values() if isinstance(part, n.Times)):
            is_carried = isinstance(line, n.EstimateLine) and times is line.at
            if not is_carried and times.span.text.strip() != literal(first):
                yield times
