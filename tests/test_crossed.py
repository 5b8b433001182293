"""A sample of studies that combine the features at random. benchmarks/crossed.py runs many more."""

import pytest

import ltdsl
from tests.reference.crossing import cross
from tests.reference.shipped import TIMELINE, run


@pytest.mark.parametrize("seed", range(20))
def test_it_gives_the_truth_or_a_listed_refusal(seed):
    assert cross(seed)


def test_a_hazard_model_gives_no_curve_for_a_decision_that_it_lacks():
    timeline = TIMELINE.replace("measure side_effect", "decide side_effect")
    lines = "regime both: art = 1, side_effect = 1\nmsm hazard(death) ~ art"
    assert set(run(lines, timeline=timeline).estimates.filter(method="msm")["regime"]) == {"always", "never"}


def test_measures_refuse_a_competing_event_that_follows_the_outcome_at_any_time():
    timeline = TIMELINE.replace("censor  dropout\n    event   death", "event death\ncompeting dropout at 1, 2")
    with pytest.raises(ltdsl.SpecError, match="would lag by one time"):
        run(timeline=timeline, measures="restricted_mean")
