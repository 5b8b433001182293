import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import ltdsl
from ltdsl.engine.inference.bootstrap import _resampled
from tests.reference.shipped import run_behind

SPEC = """
baseline w
decide a
outcome y: {kind}
regime on: a = 1
regime off: a = 0
estimate on vs off
set variance = bootstrap
"""


def people(n=400):
    rng = np.random.default_rng(5)
    w, site = rng.normal(size=n), np.arange(n) % 40
    a = (rng.random(n) < expit(0.5 * w)).astype(int)
    y = w + a + rng.normal(size=40)[site] + rng.normal(size=n)
    return pl.DataFrame({"w": w, "site": site, "a": a, "y": y, "share": rng.exponential(size=n)})


def run(table, more="", kind="continuous", **settings):
    return ltdsl.compile(SPEC.format(kind=kind) + more, settings).run(table, progress=False)


@pytest.mark.parametrize("more", ["", "cluster site", "weight share"])
def test_it_agrees_with_the_influence_curve_and_gives_gcomp_an_interval(more):
    expected = run(people(), more, variance="influence").estimates
    found = run(people(), more, bootstrap=200, methods=["tmle", "gcomp"]).estimates
    assert found["estimate"][:3].to_list() == pytest.approx(expected["estimate"].to_list())
    assert found["se"].to_list() == pytest.approx(expected["se"].to_list() * 2, rel=0.15)
    assert ((found["lower"] < found["estimate"]) & (found["estimate"] < found["upper"])).all()


@pytest.mark.parametrize("more", ["", "cluster site\nweight share"])
def test_a_replicate_is_the_study_on_the_people_drawn(more):
    """Knots included."""
    table, more = people(), f"data wide by id\nmodel y ~ ns(w, 3) + a\n{more}"
    result = run(table.with_row_index("id"), more, bootstrap=2, methods=["tmle", "ipw"])
    copies = _resampled(run_behind(result).parts[0].analysis.context, 1).sample.frequency.astype(int)
    if "cluster" in more:
        assert all(len(set(copies[table["site"] == site])) == 1 for site in range(40))
    drawn = table[np.repeat(np.arange(400), copies)].with_row_index("id")
    expected = run(drawn, more, variance="influence", methods=["tmle", "ipw"]).estimates["estimate"]
    assert result.replicates.filter(replicate=2)["estimate"].to_list() == pytest.approx(expected.to_list(), abs=1e-8)


def test_frequency_rows_are_resampled_as_people():
    cells = {"w": [0] * 4 + [1] * 4, "a": [0, 0, 1, 1] * 2, "y": [0, 1] * 4, "n": [90, 30, 40, 35, 20, 25, 60, 100]}
    expected = run(pl.DataFrame(cells), "frequency n", "binary", variance="influence").estimates["se"]
    found = run(pl.DataFrame(cells), "frequency n", "binary", bootstrap=200).estimates["se"]
    assert found.to_list() == pytest.approx(expected.to_list(), rel=0.15)


def test_a_persons_copies_share_a_fold():
    context = _resampled(run_behind(run(people(), "cluster site", bootstrap=2, folds=4)).parts[0].analysis.context, 0)
    fold, sample = np.argmax(context.folds, axis=0), context.sample
    assert sample.rows == 400 and sample.frequency.max() > 1
    drawn = sample.frequency > 0
    assert len(set(zip(sample.cluster[drawn], fold[drawn], strict=True))) == len(set(sample.cluster[drawn]))
    assert set(fold[drawn]) == {0, 1, 2, 3}


def test_failed_replicates_are_counted_and_shown():
    result = run(people(60).with_columns(a=(pl.row_index() < 2).cast(int)), bootstrap=40)
    failed = result.replicates.filter(pl.col("failure").is_not_null())
    assert 0 < (count := failed["replicate"].n_unique()) < 20 and set(failed["regime"]) == {"on"}
    assert f"40 bootstrap replicates, of which {count} failed" in repr(result)
    assert any(found.code == "failed-replicates" and f"{count} of 40" in found.message for found in result.diagnostics)


def test_no_event_among_followers_still_gives_no_interval():
    table = people().with_columns(y=((pl.col("y") > 0) & (pl.col("a") == 0)).cast(int))
    found = run(table, kind="binary", bootstrap=5, methods=["gcomp"]).estimates
    assert found["se"].is_null().to_list() == [True, False, True, True, True]


def test_the_order_of_rows_does_not_matter():
    assert_frame_equal(run(people(), bootstrap=5).estimates, run(people().reverse(), bootstrap=5).estimates)


def test_a_structural_models_coefficients_are_bootstrapped_too():
    expected = run(people(), "msm y ~ a", variance="influence").estimates.filter(measure="coefficient")
    result = run(people(), "msm y ~ a", bootstrap=30)
    drawn = result.replicates.filter(term="a")["estimate"]
    found = result.estimates.filter(measure="coefficient")
    assert found["estimate"].to_list() == pytest.approx(expected["estimate"].to_list())
    assert found["se"][1] == pytest.approx(drawn.std() * (400 / 399) ** 0.5)


@pytest.mark.parametrize("msm", ["a + {}", "x + {} over r"])
def test_every_replicate_of_an_msm_keeps_the_meaning_of_its_coefficients(msm):
    """The outcome is exact in the terms, so a coefficient that keeps its meaning keeps its value."""

    def replicates(table, term, kind):
        lines = f"baseline v: {kind}\ndecide a\noutcome y: continuous\nregime r(x in 0, 1): a = x\nmodel a ~ 1\n"
        lines += f"model y ~ a + {term}\nmsm y ~ {msm.format(term)}\nset variance = bootstrap\nset bootstrap = 20"
        return ltdsl.compile(lines).run(table, progress=False).replicates.drop_nulls("estimate")

    # Two people have the reference level.
    rare = pl.DataFrame({"v": [0, 0] + [1, 1, 2, 2] * 20, "a": [0, 1] * 41}).with_columns(
        y=pl.col("a") + 10 * pl.col("v")
    )
    curved = people().with_columns(v="w", y=pl.col("a") + pl.col("w") ** 2)
    for found in (levels := replicates(rare, "v", "category"), replicates(curved, "poly(v, 2)", "continuous")):
        assert found.group_by("term").agg(pl.col("estimate").std())["estimate"].max() < 1e-6
    kept = dict(levels["term"].value_counts().rows())
    assert kept["v[2]"] == kept["v[1]"] == kept["(Intercept)"] < kept[msm[0]] == 20
