"""A crossed study's population as dated records, which any right cutting turns back into it. Nothing here uses ltdsl.

A covariate is recorded on the previous period's opening day, which every cut of its own period sees and no earlier one.
People are censored where the draw is certain: at the instant a period opens, or on its last day.
"""

import numpy as np
import polars as pl

PERIOD = 42  # days


def is_censored_last(study):
    return study.ending == "event" and study.block[-1] == ("censor", "c")


def on_the_calendar(study):
    return is_censored_last(study) or ("censor", "c") not in study.block


def header(study):
    return [
        "data by id",
        "table labs by id dated date same_day after",
        "table rx by id dated date lasting supply",
        f"clock every 6 weeks from entry{'' if on_the_calendar(study) else ', dates in weeks'}",
    ]


def definition(study, role, name):
    if role in ("censor", "competing"):
        return f' on end when status == "{name}"'
    if role == "event":
        return ' on first(labs.date where labs.test == "y")'
    if role != "decide":
        return f' = last(labs.value where labs.test == "{name}")'
    if name == "a" and study.absorbing:
        return ' on first(rx.date where rx.drug == "a")'
    if name == "a" and study.decision != "binary":
        return ' = last(rx.level where rx.drug == "a")'
    return f' = covered(rx.drug == "{name}")'


def tables(study, people, cells):
    """`cells` has each node's value for each of the people, and null after their exit."""
    chance, n = np.random.default_rng(study.seed), people.height
    people = people.with_columns(entry=chance.integers(0, 900, n))
    labs, rx, ends = [people.select("id", date="entry", test=pl.lit("other"), value=-1.0)], [], []
    for node, values in cells.items():
        opens, name = pl.col("entry") + PERIOD * (node.time - 1), pl.lit(node.name)
        rows = people.with_columns(value=values, day=chance.integers(0, PERIOD, n)).drop_nulls("value")
        if node.role == "decide":
            is_covered = node.name == "b" or study.decision == "binary"
            early = pl.col("day") // 2 * (node.time > 1)
            rows = rows.filter(value=1) if is_covered else rows
            level = pl.lit(None) if is_covered else "value"
            rx.append(
                rows.select("id", date=opens - early, drug=name, supply=early + 1 + pl.col("day") % 7, level=level)
            )
        elif node.role in ("censor", "competing"):
            day = pl.col("day") if node.role == "competing" else (PERIOD - 1) * is_censored_last(study)
            ends.append(rows.filter(value=1).select("id", end=opens + day, status=name))
        else:
            rows = rows.filter(value=1) if node.role == "event" else rows
            date = opens - PERIOD if node.role == "measure" else opens + pl.col("day")
            labs.append(rows.select("id", date=date, test=name, value="value"))
    if ends:
        people = people.join(pl.concat(ends, how="vertical_relaxed"), "id", "left", maintain_order="left")
    made = {"labs": labs, "rx": rx, "table": [people]}

    days = pl.selectors.by_name("entry", "end", "date", require_all=False)
    if on_the_calendar(study):
        dates = [(days + 18_230).cast(pl.Date)]  # from November 2019, so across a leap day
    else:
        dates = [(days | pl.selectors.by_name("supply", require_all=False)) / 7]
    return {
        name: pl.concat(parts, how="vertical_relaxed").with_columns(dates).sample(fraction=1, shuffle=True, seed=1)
        for name, parts in made.items()
    }
