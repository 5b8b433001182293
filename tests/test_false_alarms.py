"""An honest study gets no warning that is untrue, and a hint works when it is followed."""

import json

import numpy as np
import polars as pl
import pytest

import ltdsl
from ltdsl.report import digests
from ltdsl.report.wording import answer
from tests.reference.shipped import COHORT, PAIN, REGIMES, TIMELINE, changed, lint, run

DATED = """data by id
clock every 30 days from 0
each t in 1..2 {
    decide drug on started
    censor lost on end when status == 0
    event  died on end when status == 1
}
regime never: drug = 0
estimate never
"""
PEOPLE = pl.DataFrame({"id": range(4), "started": [0, None, 10, None], "end": [0, 90, 90, 40], "status": [1, 0, 1, 1]})


def found(result, code):
    return [one for one in result.diagnostics if one.code == code]


def test_people_who_are_never_lost_are_a_note_and_those_who_always_are_a_warning():
    study = ltdsl.compile("baseline x\ndecide art\ncensor lost\noutcome y: continuous\n" + REGIMES)
    table = pl.DataFrame({"x": [0] * 60 + [1] * 60, "art": [0, 1] * 60, "y": np.arange(120.0)})
    for among_the_first, severity in ((0, "note"), (1, "warning")):
        result = study.with_settings(prior="none").run(
            table.with_columns(lost=pl.Series([among_the_first] * 60 + [1, 0, 0] * 20))
        )
        assert [one.severity for one in found(result, "separation")] == [severity]


@pytest.mark.parametrize(("shift", "severity"), [(0.1, "note"), (2, "warning")])
def test_a_handful_beyond_the_largest_dose_is_a_note(shift, severity):
    dose, noise = np.random.default_rng(1).normal(size=(2, 1000))
    spec = f"decide dose: continuous\noutcome y: continuous\nregime more: dose = natural + {shift}\nestimate more"
    result = ltdsl.compile(spec).run(pl.DataFrame({"dose": dose, "y": dose + noise}))
    assert [one.severity for one in found(result, "outside-support")] == [severity]


def test_a_competing_event_lacks_an_interval_only_at_times_that_are_shown():
    late = (pl.col("dropout") == 1) & (pl.col("visit") > 1)
    table = COHORT.with_columns(other=late.cast(int), dropout=(pl.col("dropout") == 1) & ~late)
    spec = TIMELINE.replace("event   death", "competing other\nevent death") + "regime never: art = 0\n"

    def warnings(at, measures):
        study = ltdsl.compile(f"{spec}estimate never at {at}\nset measures = {measures}")
        return found(study.run(table), "no-interval")

    assert not warnings("3", "restricted_mean, competing_risk")
    assert not warnings("1, 3", "restricted_mean")
    assert "t = 1," in warnings("1, 3", "restricted_mean, competing_risk")[0].message


def test_an_msm_is_not_blamed_for_an_indicator_that_nobody_wrote():
    spec = "each t in 1..3 {\ndecide drug\noutcome sleep: continuous\n}\nmsm sleep ~ factor(t) + drug + drug[t-1]"
    result = ltdsl.compile(spec).run(PAIN)
    assert not found(result, "aliased-term")
    assert result.estimates["estimate"].count() == len(result.estimates) == 5


def test_the_heading_gives_an_msms_scale_beside_other_estimates():
    assert "log odds of the hazard of death" in " ".join(str(run("msm hazard(death) ~ t + art")).split())


def test_an_msms_weights_are_judged_before_its_last_few_people():
    rng = np.random.default_rng(3)
    x, order = rng.normal(size=1000), np.arange(1000)
    table = pl.DataFrame(
        {"x": x, "art": rng.random(1000) < 1 / (1 + np.exp(-3 * x)), "y1": order >= 6, "y2": order >= 3}
    )
    spec = "baseline x\ndecide art\neach t in 1..2 { event y }\nmsm hazard(y) ~ t + art\nset truncate = 0"
    assess = ltdsl.compile(spec).run(table).assess
    assert assess.weights["followers"].to_list() == [1000, 6]
    assert digests.final(assess.weights, 20)["followers"].to_list() == [1000]
    assert "uneven-weights" in assess.concerns["code"]


def test_an_outcome_that_happens_once_has_no_earlier_times_to_ask_for():
    table = pl.DataFrame({"art": [1] * 10 + [0] * 90, "y": np.arange(100.0)})
    result = ltdsl.compile("decide art\noutcome y: continuous\n" + REGIMES).run(table)
    (warning,) = json.loads(result.to_json())["diagnostics"]
    assert (warning["code"], warning["hint"]) == ("few-followers", "ask for a regime that more people follow")


def test_the_line_that_a_reduced_history_suggests_silences_it():
    model = "model art ~ history(1)\n"
    (note,) = lint(model)
    assert note.code == "reduced-history"
    assert not lint(model + note.assumption)


def test_a_decision_that_stays_once_taken_has_no_history_of_its_own_to_drop():
    model = "model art ~ baseline + cd4[..t] + viral_load[..t] + side_effect[..t-1]"
    assert not lint(f"{model}\nknown art = 1 when art[t-1]")
    assert [one.code for one in lint(f"{model} + art[t-1]")] == ["reduced-history"]


def test_a_trials_baseline_copy_of_its_first_visit_has_a_hint_that_works():
    table = COHORT.with_columns(cd4_b=pl.col("cd4").first().over("id"), arm=pl.col("id") % 2)
    spec = TIMELINE.replace("baseline age, sex", "baseline cd4_b")
    (warning,) = found(ltdsl.compile(spec.replace("each", "decide arm\neach")).audit(table), "false-baseline")
    assert warning.hint.endswith("if `cd4[1]` was known before `arm`, move that decision below it, with `at 1`")
    moved = spec.replace("decide  art", "decide arm at 1\ndecide art")
    assert not found(ltdsl.compile(moved).audit(table), "false-baseline")


def test_a_date_with_a_condition_is_not_told_to_change_a_first_that_it_lacks():
    (warning,) = [one for one in found(ltdsl.compile(DATED).audit(PEOPLE), "same-day") if "outcome" in one.message]
    assert "first(" not in warning.hint
    (error,) = found(ltdsl.compile(DATED).audit(changed("end", -5, PEOPLE, id=0)), "before-time-zero")
    assert "first(" not in error.hint


def test_the_protocol_claims_only_what_the_spec_says():
    rows = ltdsl.compile(DATED).run(PEOPLE)._record.texts["protocol"]
    assert "not randomised" not in " ".join(rows["Assignment"])
    assert "is followed at time zero: neither censored nor past a competing event by then" in rows["Eligibility"]


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_residuals_are_split_by_a_binary_feature_whichever_value_is_common(share):
    rng = np.random.default_rng(3)
    x, art = rng.random(500) < share, rng.random(500) < 0.5
    table = pl.DataFrame({"x": x, "art": art, "y": 5 * x + rng.normal(size=500)})
    result = ltdsl.compile("baseline x\ndecide art\noutcome y: continuous\nmodel y ~ art\n" + REGIMES).run(table)
    assert result.assess.residuals.filter(feature="x")["value"].unique().sort().to_list() == [0, 1]
    assert ("residual-pattern", "note") in [(found.code, found.severity) for found in result.assess.warnings]


def test_the_answer_keeps_the_order_of_the_table_whatever_the_estimates():
    result = run("estimate never vs always")
    for table in (result.estimates, result.estimates.reverse()):
        first = table.filter(measure="difference", time=3)["regime"][0]
        assert first in answer(result._record.study, table)[0].partition(",")[0]


def test_an_msms_mean_weight_is_not_judged_by_its_last_two_people():
    """Half are lost at each time until 25 are left, and then all but two."""
    left = np.repeat([1, 2, 3, 4, 5, 6], [200, 100, 50, 25, 23, 2])
    person = pl.DataFrame({"id": range(400), "left": left, "art": [0, 1] * 200})
    table = person.join(pl.DataFrame({"visit": range(1, 7)}), how="cross").filter(pl.col("visit") <= pl.col("left"))
    ends = pl.col("visit") == pl.col("left")
    table = table.with_columns(y=ends & (pl.col("id") < 10), lost=ends & (pl.col("id") >= 10) & (pl.col("left") < 6))
    spec = """data long by id, visit
    decide art
    each t in 1..6 {
        event y
        censor lost
    }
    model lost pooled ~ art
    numerator lost pooled ~ art
    msm hazard(y) ~ art"""
    assert "mean-weight" not in ltdsl.compile(spec).run(table).assess.concerns["code"]
