"""Nested trials on dated records, where the drug does nothing: every risk ratio should be 1.

    python benchmarks/nested_trials_dated.py [PEOPLE]

Falling ill makes both starting and the event likelier. Starting brings a hidden frailty to light within days, and
that diagnosis makes a person ineligible. Judged on the opening day, it would take the frail from the starters alone.
"""

import sys

import numpy as np
import polars as pl

import ltdsl

SPEC = """
data by id
table rx by id dated day
table dx by id dated day
clock every 30 days from entry, dates in days
each t in 1..18 {
    measure ill = any(dx.code == "ill")
    decide  drug on first(rx.day)
    censor  lost on left
    event   stroke on struck
}
trials at 2..12
include "new users" when not any(rx.day)
include "not known to be frail" when not any(dx.code == "frail")
model drug   pooled ~ ill
model lost   pooled ~ ill + drug
model stroke pooled ~ ill * drug
regime always: drug = 1
regime never:  drug = 0
regime start:  drug = if t == trial then 1 else natural
regime wait:   drug = if t == trial then 0 else natural
estimate always vs never after 6
estimate start vs wait after 6
"""


def simulate(people, seed=1):
    rng = np.random.default_rng(seed)
    ill, is_frail = rng.exponential(500, people) - 100, rng.random(people) < 0.3

    def first_day(well, unwell):
        """Of something whose daily rate changes on falling ill."""
        due, spent = rng.exponential(1, people), well * ill.clip(0)
        return np.ceil(np.where(due < spent, due / well, ill.clip(0) + (due - spent) / unwell))

    start, struck = first_day(0.0008, 0.003) + 1, first_day(*np.outer([0.0001, 0.0003], 1 + 4 * is_frail))
    left = np.ceil(rng.exponential(3_000, people))
    end = np.minimum(struck, left)

    def records(days, keep=True, **columns):
        return pl.DataFrame({"id": np.arange(people), "day": days, **columns}).filter(keep & (days < end))

    return {
        "table": pl.DataFrame({"id": np.arange(people), "entry": 0, "left": left}).with_columns(
            struck=pl.when(pl.Series(struck <= left)).then(pl.Series(struck))
        ),
        "rx": records(start),
        "dx": pl.concat([records(np.floor(ill), code="ill"), records(start + 2, is_frail, code="frail")]),
    }


if __name__ == "__main__":
    result = ltdsl.compile(SPEC).run(**simulate(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000))
    print(result.estimates.filter(measure="ratio").select("regime", "reference", "estimate", "lower", "upper"))
