"""Nested trials. tests/reference/crossing_trials.py holds the exact populations."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.engine.trials import backward, hazard
from tests.reference.crossing_trials import against_stacking, against_truth

TIMELINE = """data long by id, month
each t in 1..6 {
    measure ldl
    decide  drug
    censor  lost
    event   stroke
}
model drug pooled ~ ldl + drug[t-1]
model lost pooled ~ ldl + drug + drug[t-1]
model stroke ~ ldl + drug
regime always: drug = 1
regime never:  drug = 0
"""
NESTED = TIMELINE + 'trials at 1..5\ninclude "untreated" when not any(drug[t-1..t-1])\n'
ASKED = "estimate always vs never after 1, 3\n"


def simulated(people=500):
    rng, months = np.random.default_rng(3), []
    ldl, drug, alive = rng.normal(size=people), np.zeros(people, bool), np.ones(people, bool)
    for month in range(1, 7):
        drug = rng.random(people) < np.where(drug, 0.8, 0.2 + 0.2 * (ldl > 0))
        lost = rng.random(people) < 0.03
        stroke = ~lost & (rng.random(people) < 0.05 + 0.08 * (ldl > 0) - 0.03 * drug)
        row = {"id": range(people), "month": month, "ldl": ldl, "drug": drug, "lost": lost, "stroke": stroke}
        months.append(pl.DataFrame(row).filter(alive))
        alive &= ~(lost | stroke)
        ldl = 0.7 * ldl - 0.3 * drug + 0.6 * rng.normal(size=people)
    return pl.concat(months).with_columns(n=pl.col("id") % 3 + 1)


COHORT = simulated()
LATE = COHORT.filter(pl.col("month") > pl.col("id") % 3)


def run(spec, table=COHORT, **settings):
    return ltdsl.compile(spec, settings).run(table, progress=False)


@pytest.mark.parametrize("seed", [0, 1, 2, 61])
def test_an_exact_population_gives_its_truth(seed):
    assert against_truth(seed)[0] < 1e-7


def test_estimates_and_standard_errors_are_those_of_stacking_by_hand():
    assert against_stacking(1)[0] < 1e-7


def test_one_trial_is_the_ordinary_study():
    settings = {"methods": "tmle, gcomp, sdr", "variance": "influence", "prior": "none", "truncate": 0}
    lines = "include when ldl > -1\nestimate always vs never"
    ordinary = run(f"{TIMELINE}{lines} at 1, 3", **settings)
    assert_frame_equal(run(f"{TIMELINE}trials at 1\n{lines} after 1, 3", **settings).estimates, ordinary.estimates)


@pytest.mark.parametrize("among", ["", " among drug[1] == 1"])
def test_so_it_is_for_the_ratio_form_of_ipw(among):
    settings = {"methods": "ipw, tmle", "variance": "influence", "prior": "none", "ipw": "ratio"}
    ordinary = run(f"{TIMELINE}estimate always vs never at 1, 3{among}", **settings)
    nested = run(
        f"{TIMELINE}trials at 1\nestimate always vs never after 1, 3{among.replace('[1]', '[trial]')}", **settings
    )
    assert_frame_equal(nested.estimates.drop("subgroup"), ordinary.estimates.drop("subgroup"))


def test_a_frequency_is_its_people_written_out():
    copies = (
        LATE.with_columns(copy=pl.int_ranges("n")).explode("copy").with_columns(id=pl.col("id") * 3 + pl.col("copy"))
    )
    spec = NESTED.replace("stroke ~", "stroke pooled ~") + ASKED
    counted, written_out = run(spec + "frequency n", LATE), run(spec, copies)
    for name in ("estimates", "followers"):
        assert_frame_equal(getattr(counted, name), getattr(written_out, name), rel_tol=1e-4)
    for name in ("trial_flow", "trials", "drift", "balance", "baseline", "weights"):
        assert_frame_equal(getattr(counted.assess, name), getattr(written_out.assess, name), rel_tol=1e-4)


def test_horizons_give_the_same_a_few_at_a_time(monkeypatch):
    together = run(NESTED + ASKED).estimates
    monkeypatch.setattr(backward, "_HELD_AT_ONCE", 0)
    assert_frame_equal(run(NESTED + ASKED).estimates, together, rel_tol=1e-5)


def test_the_flow_tells_people_from_person_trials(tmp_path):
    result = run(NESTED + ASKED, LATE)
    eligible = LATE.sort("id", "month").filter(~pl.col("drug").shift(fill_value=False).over("id"), pl.col("month") <= 5)
    analysed = eligible.filter(pl.col("month") <= 4)
    flow = {row[0]: row[2:] for row in result.assess.trial_flow.rows()}
    assert flow["analysed"] == (len(analysed), analysed["id"].n_unique())
    assert flow["too late"][0] == len(eligible) - len(analysed)
    starters = analysed.group_by("month").agg(pl.col("drug").sum()).sort("month")["drug"].to_list()
    assert result.assess.trials.filter(regime="always")["people"].to_list() == starters
    assert f"{len(analysed):,} person-trials" in repr(result)
    assert "prevalent-user" in {found.code for found in result.diagnostics}
    result.report(page := tmp_path / "report.html", suppress=5)
    assert all(said in page.read_text() for said in ("person-trials", "Who entered each trial", "drifts across"))
    stretches = result.assess.drift.filter(pl.col("term").str.starts_with("trials"))
    whole = np.average(stretches["estimate"], weights=stretches["people"])
    assert whole == pytest.approx(result.estimates.filter(measure="difference", time=3)["estimate"].item())


def test_cross_fitting_and_the_bootstrap_agree_with_the_plain_run():
    spec = NESTED.replace("stroke ~", "stroke pooled ~") + "estimate never after 2"
    plain, crossed, resampled = (
        run(spec, LATE, **settings).estimates.row(0, named=True)
        for settings in ({}, {"folds": 3}, {"variance": "bootstrap", "bootstrap": 30})
    )
    assert crossed["estimate"] == pytest.approx(plain["estimate"], abs=plain["se"] / 5)
    assert resampled["se"] == pytest.approx(plain["se"], rel=0.3)


def test_subgroups_that_share_people_are_contrasted_with_their_covariance():
    result = run(NESTED + "estimate always vs never after 3 by trial >= 3", variance="influence")
    curves = result.influence.pivot("regime", index=["id", "subgroup"], values="influence").with_columns(
        part=(pl.col("always") - pl.col("never")) / pl.len().over("subgroup")
    )
    parts = curves.pivot("subgroup", index="id", values="part").drop("id").fill_null(0).to_numpy()
    between = result.estimates.filter(pl.col("against").is_not_null(), pl.col("measure").str.ends_with("difference"))
    assert between["se"].item() == pytest.approx(np.linalg.norm(parts[:, 0] - parts[:, 1]), rel=0.005)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("include when drug == 0", "uses `drug` before it is decided"),
        ("include when ldl[t+1] > 0", "before it is measured"),
        ("estimate never after 2 by drug[trial]", "before it is decided"),
        ("regime r: drug = ldl[trial+1] > 0", "before it is measured"),
        ("feature f = elapsed", "`elapsed` has no value here"),
        ("model lost at 2 ~ ldl[trial]", "`trial` has no value here"),
        ("estimate never after 7", "no trial has a horizon after 7"),
        ("estimate never at 3", "another stage"),
        ("regime r: drug = odds(2)\nestimate r", "cannot be used with `odds`"),
        (ASKED + "set past = regime", "`past = regime`"),
    ],
)
def test_what_is_refused(lines, said):
    with pytest.raises(ltdsl.SpecError, match=said):
        run(NESTED + lines)


def test_the_new_words_are_special_only_with_trials_and_outside_backticks():
    table = COHORT.rename({"ldl": "trial"})
    assert run(TIMELINE.replace("ldl", "trial") + "estimate never at 2", table).estimates.height == 1
    assert_frame_equal(run(NESTED.replace("ldl", "`trial`") + ASKED, table).estimates, run(NESTED + ASKED).estimates)


MSM = "numerator drug pooled ~ drug[t-1]\nmsm hazard(stroke) ~ drug + elapsed + trial + ldl[trial]\n"


@pytest.mark.parametrize("sampled", [500, 2**16])
def test_a_hazard_model_is_statsmodels_fit_to_the_expanded_table(sampled, monkeypatch):
    monkeypatch.setattr(hazard, "_SAMPLED", sampled)
    rows = COHORT.sort("id", "month").with_columns(last=pl.col("drug").shift(fill_value=False).over("id"))
    rows = rows.with_columns(absent=pl.col("month") == 1).cast({pl.Boolean: pl.Float64})

    def chance(response, *terms):
        fitted = (
            sm.Logit(rows[response].to_numpy(), sm.add_constant(rows[(*terms, "absent")].to_numpy()))
            .fit(disp=0)
            .predict()
        )
        return np.where(rows[response] == 1, fitted, 1 - fitted)

    ratio = chance("drug", "last") / chance("drug", "ldl", "last") / chance("lost", "ldl", "drug", "last")
    openings = rows.filter(pl.col("last") == 0, pl.col("month") <= 5).select("id", trial="month", first="ldl")
    expanded = (
        openings.join(rows.with_columns(ratio=ratio), on="id")
        .filter(pl.col("month") >= pl.col("trial"), pl.col("lost") == 0)
        .sort("id", "trial", "month")
        .with_columns(weight=pl.col("ratio").cum_prod().over("id", "trial"), elapsed=pl.col("month") - pl.col("trial"))
    )
    x, y = sm.add_constant(expanded["drug", "elapsed", "trial", "first"].to_numpy()), expanded["stroke"].to_numpy()
    weight = expanded["weight"].to_numpy()
    fit = sm.GLM(y, x, sm.families.Binomial(), freq_weights=weight).fit(tol=1e-12)
    scores = pl.DataFrame(x * (weight * (y - fit.mu))[:, None]).group_by(expanded["id"]).sum().drop("id").to_numpy()
    ours = run(NESTED + MSM, prior="none", variance="influence").estimates.filter(measure="coefficient")
    assert ours["estimate"].to_numpy() == pytest.approx(fit.params, abs=1e-5)
    se = np.linalg.norm(scores @ fit.cov_params(), axis=0) * (500 / 499) ** 0.5
    assert ours["se"].to_numpy() == pytest.approx(se, rel=1e-4)


def test_a_saturated_hazard_model_gives_the_product_limit_risks():
    lines = "regime start: drug = if t == trial then 1 else natural\nestimate start after 1, 2\n"
    spec = NESTED + lines + "msm hazard(stroke) ~ drug[trial] * factor(elapsed)"
    risks = run(spec, methods="ipw", truncate=0).estimates.filter(pl.col("time") <= 2, measure="mean")
    weighted, modelled = (risks.filter(method=method) for method in ("ipw", "msm"))
    assert modelled["estimate"].to_list() == pytest.approx(weighted["estimate"].to_list(), abs=1e-8)
    assert modelled["se"].to_list() == pytest.approx(weighted["se"].to_list(), rel=0.05)


def test_a_numerator_may_read_a_decision_before_the_opening_only_if_eligibility_fixes_it():
    with pytest.raises(ltdsl.DataError, match="from before the opening"):
        run(TIMELINE + "trials at 1..5\n" + MSM)


def test_a_pooled_outcome_model_is_the_same_in_one_trial_and_in_the_ordinary_study():
    spec, settings = (
        TIMELINE.replace("stroke ~", "stroke pooled ~"),
        {"methods": "tmle, gcomp", "variance": "influence"},
    )
    ordinary = run(spec + "estimate always vs never at 2, 6", **settings).estimates
    assert_frame_equal(run(spec + "trials at 1\nestimate always vs never after 2, 6", **settings).estimates, ordinary)
    rows = COHORT.filter(~pl.col("lost")).cast({pl.Boolean: pl.Float64})
    fit = sm.Logit(rows["stroke"].to_numpy(), sm.add_constant(rows["ldl", "drug"].to_numpy())).fit(disp=0)
    coefficients = run(spec + "estimate never at 1", prior="none").coefficients.filter(model="stroke")
    assert coefficients["coefficient"].to_numpy() == pytest.approx(fit.params, abs=1e-6)


DATED = """data by id
table rx by id dated day
table dx by id dated day
clock every 10 days from entry, dates in days
each t in 1..3 {
    decide drug on first(rx.day)
    event  stroke on struck
}
trials at 2..3
include "not frail" when not any(dx.day)
regime start: drug = if t == trial then 1 else natural
estimate start after 1
"""


def test_dated_eligibility_is_cut_on_the_day_of_starting():
    """Everyone who starts does so on day 13. A diagnosis after that excludes nobody from the trial of day 20."""
    people = pl.DataFrame({"id": range(6), "entry": 0, "struck": [25, None, None, None, 28, None]})
    tables = {
        "rx": pl.DataFrame({"id": [0, 1, 2], "day": 13}),
        "dx": pl.DataFrame({"id": [1, 2, 3, 5], "day": [15, 12, 15, 12]}),
    }
    study = ltdsl.compile(DATED + 'include "new" when not any(rx.day)')
    assert study.run(people, **tables).assess.trials["people"].to_list() == [6, 4, 0, 2]
    assert "any(dx.day)" in study.explain_person(1, people, **tables)
    with pytest.raises(ltdsl.DataError, match="already being taken"):
        ltdsl.compile(DATED).run(people, **tables | {"rx": pl.DataFrame({"id": [0, 1, 2], "day": 3})})
