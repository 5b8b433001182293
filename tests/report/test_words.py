"""A time is said as it is meant: in calendar words with a clock, and only of what it holds for."""

import numpy as np
import polars as pl
import pytest

import ltdsl


def dated(clock="3 months", grid="0..21 step 3", more="estimate never at 12"):
    return ltdsl.compile(f"""clock every {clock} from 0
    each t in {grid} {{
        decide drug on started
        event  died on end
    }}
    regime never: drug = 0
    {more}""")


@pytest.mark.parametrize(
    ("clock", "grid", "indices", "said"),
    [
        ("3 months", "0..21 step 3", [4], " at t = 12 (12 to 15 months)"),
        ("3 months", "1..8", [0, 1, 2, 7], " at t = 1..3, 8 (0 to 9, 21 to 24 months)"),
        ("1 year", "1..3", [0], " at t = 1 (0 to 1 year)"),
        ("2 weeks", "1..3", [2], " at t = 3 (4 to 6 weeks)"),
    ],
)
def test_a_message_gives_its_periods_in_the_clocks_unit(clock, grid, indices, said):
    assert dated(clock, grid, "estimate never")._program.timeline.when(indices) == said


def test_each_term_that_a_model_leaves_out_has_its_own_times():
    rng = np.random.default_rng(0)
    visit = np.tile([1, 2, 3], 200)
    early, late, also_late = rng.normal(size=(3, 600)) * [visit != 1, visit != 3, visit != 3]
    drug, y = rng.integers(2, size=(2, 600))
    table = pl.DataFrame({"id": np.repeat(range(200), 3), "visit": visit, "drug": drug, "y": y})
    study = ltdsl.compile("""data long by id, visit
    each t in 1..3 {
        measure early, late, also_late
        decide drug
        outcome y
    }
    model drug ~ early + late + also_late
    regime never: drug = 0
    estimate never
    set methods = ipw""")
    result = study.run(table.with_columns(early=early, late=late, also_late=also_late))
    said = [found.message.partition(":")[0] for found in result.diagnostics if found.code == "aliased-term"]
    assert said == [
        "the model for `drug` leaves out `early` at t = 1",
        "the model for `drug` leaves out `late` and `also_late` at t = 3",
    ]
