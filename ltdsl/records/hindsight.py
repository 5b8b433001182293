"""Look-aheads that lint cannot see, as it does not know what a column holds."""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.own_records import BEFORE_THE_DAY
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.values import leaves
from ltdsl.diagnostics import Diagnostic, Label
from ltdsl.records.calendar import NEVER
from ltdsl.records.cutting import CAUSE, EXIT, ZERO, Cutting
from ltdsl.records.matching import ID
from ltdsl.records.readings import KEY, ORIGIN

_BEYOND_CHANCE = 10  # people expected where there are none
_EARLY = 0.2  # of the exits
_SPARED = 0.25  # a hazard ratio


def later_starts(cutting: Cutting) -> Iterator[Diagnostic]:
    """A number that decides the arm, and that every treated person outlives, is the day on which they started."""
    tables = cutting.tables
    frame = tables.frames[None]
    for decision in cutting.records.decisions:
        if not (isinstance(decision.reading, m.Happened) and isinstance(date := decision.reading.date, m.Provided)):
            continue
        treated = cutting.people.filter(cutting.date(date).is_not_null()).select(ID, ZERO, EXIT)
        for name in (field.leaf for field in leaves(date.condition, "field") if frame.schema[field.leaf].is_numeric()):
            days = frame.lazy().select(
                tables.ids(None).alias("#id"), day=cutting.calendar.from_numbers(frame.plain(name))
            )
            rows = treated.join(days.unique("#id"), on="#id").drop_nulls("day").collect()
            for wait in [pl.col("day"), pl.col("day") - ZERO][: 2 if cutting.calendar.unit else 1]:
                waits, stays = rows.select(wait, (EXIT - ZERO).alias("stay"))
                by_chance = int(stays.drop_nulls().sort().search_sorted(waits, "left").cast(pl.Int64).sum()) / max(
                    len(rows), 1
                )
                if by_chance >= _BEYOND_CHANCE and not (stays < waits).any():
                    message = f"`{name}` seems to be the day of a later start: none of the treated leaves before it, "
                    message += f"where {by_chance:,.0f} would by chance. So it cannot decide `{decision.owner}` earlier"
                    hint = f"that is immortal time: write `decide {spelled(decision.owner)} on {spelled(name)}`"
                    yield Diagnostic("look-ahead", message, decision.span, hint)
                    break


class ArmAtZero(NamedTuple):
    """A decision that is read from the people's columns at time zero."""

    decision: m.Derived
    people: pl.DataFrame  # whether each is `treated`, their `stay`, and the `role` of the line that ends it


def arms(cutting: Cutting) -> Iterator[ArmAtZero]:
    records = cutting.records
    role = CAUSE.replace_strict(dict(enumerate(exit.role for exit in records.exits)), default=None)
    for decision in records.decisions:
        date = decision.reading.date if isinstance(decision.reading, m.Happened) else None
        is_arm = isinstance(date, m.Provided) and date.date in (m.TimeZero(), records.zero)
        if date and is_arm and records.exits and not records.assumes(decision.owner, "assigned"):
            treated, stay = cutting.date(date).is_not_null(), (EXIT - ZERO).fill_null(NEVER)
            yield ArmAtZero(decision, cutting.people.select(treated=treated, stay=stay, role=role).collect())


def spared_at_first(arm: ArmAtZero, eligible: pl.Series) -> Iterator[Diagnostic]:
    """Whoever is treated later cannot leave early. A drug may prevent early outcomes, but hardly early losses too."""
    people = arm.people.filter(eligible)
    everyone, treated = people["stay"].sort(), people.filter("treated")["stay"].sort()

    def log_rank(exits: pl.DataFrame) -> tuple[float, float]:
        """The treated's hazard ratio, and its distance below 1 in standard errors."""
        at_risk = [len(stays) - stays.search_sorted(exits["stay"], "left") for stays in (treated, everyone)]
        shares, seen = at_risk[0] / at_risk[1], float(exits["treated"].sum())
        due, variance = float(shares.sum()), float((shares * (1 - shares)).sum())
        ratio = seen * (len(exits) - due) / max(due * (len(exits) - seen), 1e-9)
        return ratio, (due - seen) / sqrt(variance + 1e-9)

    by_role = [people.filter(role=role).sort("stay", maintain_order=True) for role in ("event", "censor")]
    # Tied exits stay together, so that the order of the ids does not count.
    early = [exits.filter(pl.col("stay") <= pl.col("stay").quantile(_EARLY, "lower")) for exits in by_role]
    (outcomes, distance), (losses, losses_distance) = map(log_rank, early)
    if not (outcomes < _SPARED and distance > 3.3):
        return
    is_clear = losses < _SPARED and losses_distance > 3.3
    meanwhile = by_role[1].filter(pl.col("stay") <= early[0]["stay"].max())
    is_cleared = meanwhile["treated"].sum() >= 5 and log_rank(meanwhile)[0] > 2 * _SPARED
    if is_clear or (not is_cleared and 3 * outcomes < log_rank(by_role[0][len(by_role[0]) // 2 :])[0]):
        name = spelled(arm.decision.owner)
        message = f"`{arm.decision.owner}` seems to mean treated at any later time: "
        message += f"at first, the treated have the outcome at {outcomes:.0%} of the others' rate"
        message += f", and are lost at {losses:.0%} of it" * is_clear
        hint = f"that is immortal time: write `decide {name} on DATE`, with the day of starting; "
        hint += f"if it was settled at time zero, write `assume {name} assigned`"
        yield Diagnostic("look-ahead", message, arm.decision.span, hint, "error" if is_clear else "warning")


def own_rows(cutting: Cutting) -> Iterator[Diagnostic]:
    """A visit's row may hold a test beside the treatment. If only the treated have one, it tells of the decision."""
    records, zero = cutting.records, cutting.people.filter(m.HAS_ZERO).select((ORIGIN + ZERO).alias("#key"))
    for covariate in filter(records.sees_its_day, records.derived):
        for decision in records.precedes(covariate):
            for read in m.selections(covariate.reading):
                if not (own := records.own(read.table, decision.reading)):
                    continue
                on_the_day = cutting.sorted(read.table).join(zero, on="#key", how="semi").group_by(KEY)
                is_own, is_read = cutting.any_of(own), cutting.flag(read)
                flags = on_the_day.agg(own=is_own.any(), both=(is_own & is_read).any(), read=is_read.any())
                rows = zero.join(flags, on="#key", how="left").fill_null(False).collect()
                deciding, others = rows.filter("own"), rows.filter(~pl.col("own"))
                due = int(deciding["both"].sum()) * len(others) / max(len(deciding), 1)
                if due >= _BEYOND_CHANCE and 2 * int(others["read"].sum()) < due:
                    message = f"`{covariate.owner}` reads the record that makes `{decision.owner}` at time zero, "
                    message += "and most other people have none of that day"
                    related = (Label(decision.span, "decided here"),)
                    yield Diagnostic("look-ahead", message, covariate.span, BEFORE_THE_DAY, related=related)
