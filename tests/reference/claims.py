"""Simulated claims in which a drug halves the rate of `y1`, and leaves the other outcomes alone."""

import numpy as np
import polars as pl

HEAD = """
data by id
table rx = "rx.csv" by id dated day lasting supply
table dx = "dx.csv" by id dated day same_day after
table labs = "labs.csv" by id dated day same_day before
clock every 30 days from entry
baseline frail, ill = any(dx.code starts with "C" within 1 year)
"""


def simulate(people=600, outcomes=3, seed=0):
    """`frail` people are treated more, and have more of every outcome."""
    rng, ids = np.random.default_rng(seed), np.arange(people)
    frail, entry = rng.random(people) < 0.5, rng.integers(400, 800, people)
    treated = rng.random(people) < 0.3 + 0.4 * frail
    left, died = entry + rng.exponential(900, people) // 1 + 1, entry + rng.exponential(2000, people) // 1 + 1
    end = np.minimum(left, died)
    starts = entry + np.where(treated, 0, rng.exponential(600, people) // 1 + 1)
    supply = rng.integers(40, 400, people)

    def table(who, day, **columns):
        rows = pl.DataFrame({"id": ids[who], "day": day.astype(int), **columns})
        return rows.filter(pl.Series(day <= end[who]))

    found = []
    for number in range(1, outcomes + 1):
        rate = (1 + 2 * frail) * np.where(treated & (number == 1), 0.5, 1) / 700
        found.append(table(ids, entry + rng.exponential(1 / rate) // 1 + 1, code=f"Y{number:02}.0"))
        earlier = rng.choice(ids, people // 20)
        found.append(table(earlier, entry[earlier] - rng.integers(1, 300, len(earlier)), code=f"Y{number:02}.9"))
    ill, tested = rng.choice(ids, people), np.repeat(ids, 8)
    found.append(table(ill, entry[ill] - rng.integers(1, 700, people), code="C1"))
    days = entry[tested] + np.tile(np.arange(-1, 7) * 25, people) + rng.integers(0, 20, len(tested))
    return {
        "table": pl.DataFrame({"id": ids, "frail": frail, "entry": entry, "left": left.astype(int)}).with_columns(
            died=pl.Series(np.where(died < left, died, np.nan)).fill_nan(None).cast(int)
        ),
        "rx": table(ids, starts, supply=supply),
        "dx": pl.concat(found),
        "labs": table(tested, days, value=rng.normal(frail[tested], 1)),
    }
