"""Each of several outcomes is its separate run, and so is each variant of a definition."""

import json
import pickle
from functools import cache

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.cli import main
from ltdsl.editor.completion import completions
from tests.reference import claims

REGIMES = "regime always: drug = 1\nregime never: drug = 0\n"
DATED = claims.simulate(400)


def run(spec, data):
    return ltdsl.compile(spec).run(**data, progress=False)


@cache
def panel():
    rng, n = np.random.default_rng(1), 300
    columns = {"id": np.repeat(range(n), 2), "t": np.tile([1, 2], n), "frail": np.repeat(rng.random(n) < 0.5, 2)}
    chances = {"drug": 0.5, "lost": 0.05, "y1": 0.2, "y2": 0.3, "y3": 0.2}
    columns |= {name: rng.random(2 * n) < p for name, p in chances.items()}
    rows = pl.DataFrame(columns | {"lab": rng.normal(size=2 * n)}).cast({pl.Boolean: pl.Int8})
    return {"long by id, t": rows, "wide by id": rows.pivot("t", index=["id", "frail"])}


def spec_of(layout, numbers, roles, extra):
    """With these outcomes, and no word of the others."""
    if layout == "dated":
        head, lines = (
            claims.HEAD,
            ["measure lab = last(labs.value)", "decide drug = covered(rx)", "censor lost on left"],
        )
        lines += [f'event y{k} on next(dx.day where dx.code starts with "Y0{k}")' for k in numbers]
        own = {k: f'not any(dx.code starts with "Y0{k}")' for k in numbers}
    else:
        head, own = f"data {layout}\nbaseline frail\n", {k: f"lab > -{k}" for k in numbers}
        lines = ["measure lab", "decide drug", "censor lost", *(f"{roles[k - 1]} y{k}" for k in numbers)]
    rest = ["estimate always vs never", "model drug ~ frail + lab by drug[t-1]" * (layout == "dated"), extra]
    for k in numbers:
        only = f" for y{k}" * (len(numbers) > 1)
        rest += [f'include "own"{only} when {own[k]}'] * (k > 1)
        rest += [f"model y{k} ~ frail + lab + drug", f"estimate always by frail{only}"] * (k == 2)
    return head + "each t in 1..2 {\n" + "\n".join(lines) + "\n}\n" + REGIMES + "\n".join(rest)


@settings(max_examples=2, deadline=None, derandomize=True)
@example("dated", [3, 1, 2], ["event"] * 3, "")
@example("long by id, t", [1, 3], ["event"] * 3, "trials at 1..2")
@example("wide by id", [1, 2], ["outcome", "event", "event"], "set folds = 2")
@given(
    st.sampled_from(["dated", "long by id, t", "wide by id"]),
    st.permutations([1, 2, 3]).map(lambda order: order[:2]),
    st.lists(st.sampled_from(["event", "outcome"]), min_size=3, max_size=3),
    st.sampled_from(["", "set methods = ipw, sdr", "set seed = 7", 'variant "v" { include "frail" when frail }']),
)
def test_each_outcome_is_exactly_its_separate_run(layout, numbers, roles, extra):
    data = DATED if layout == "dated" else {"table": panel()[layout]}
    together = run(spec_of(layout, numbers, roles, extra), data)
    assert list(together.outcomes) == [f"y{k}" for k in numbers]
    for k in numbers:
        alone, own = run(spec_of(layout, [k], roles, extra), data), together.outcomes[f"y{k}"]
        for table in ("estimates", "flow", "followers", "weights"):
            assert_frame_equal(getattr(own, table), getattr(alone, table), check_exact=True)
        assert own.assess.outcomes.equals(alone.assess.outcomes)
        assert [found.message for found in own._record.findings["data"]] == [
            found.message for found in alone._record.findings["data"]
        ]
        assert together.estimates.filter(outcome=f"y{k}").select(alone.estimates.columns).equals(alone.estimates)


def test_outcomes_that_share_the_cutting_keep_their_own_definitions():
    """With a time zero that is tried for, code lists, two cuts a period, and a variant that is cut again."""
    head = claims.HEAD.replace("from entry", "from first eligible(labs.day)") + 'codes two = "Y02*"\n'
    head += 'include "tested twice" when any(labs.day within 60 days before 1 day)\n'
    block = """each t in 1..3 {
        measure lab = last(labs.value)
        decide drug = covered(rx) at 1
        measure tests = count(labs.day within 40 days)
        decide more = covered(rx.supply > 100)
        censor lost on left
        %s
    }
    """
    rest = "assume drug prevalent\nassume more prevalent\nregime never: drug = 0\nestimate never\nset methods = gcomp\n"
    rest += 'variant "v" { measure lab = mean(labs.value within 1 year) }\n'
    y1, y2 = 'event y1 on next(dx.day where dx.code == "Y01.0")\n', "outcome y2 = any(dx.code in two within 90 days)\n"
    own = 'include "own" for y2 when last(labs.value) > 0\n'
    together = run(head + block % y1 + y2 + own + rest, DATED)
    for name, spec in {"y1": block % y1, "y2": block % "" + y2 + own}.items():
        alone = run(head + spec + rest, DATED)
        for table in ("estimates", "flow"):
            assert getattr(together.outcomes[name], table).equals(getattr(alone, table))
    shared, criteria = (together.outcomes[name].flow["excluded"].to_list() for name in ("y1", "y2"))
    assert criteria[:-1] == shared
    assert criteria[-1] > 100  # who get no second try


POINT = "decide drug\noutcome harm\noutcome score: continuous\noutcome fall\ncontrol fall\n" + REGIMES
POINT += "estimate always vs never\n"


@cache
def confounded():
    rng, n = np.random.default_rng(2), 1500
    frail = rng.random(n) < 0.5
    drug = rng.random(n) < 0.25 + 0.5 * frail
    chances = {"harm": 0.2 + 0.3 * frail + 0.2 * drug, "fall": 0.1 + 0.4 * frail}
    outcomes = {name: rng.random(n) < chance for name, chance in chances.items()}
    return {"table": pl.DataFrame({"frail": frail, "drug": drug, "score": rng.normal(drug), **outcomes})}


def test_a_control_shows_the_confounding_that_is_left():
    biased, adjusted = (run(head + POINT, confounded()) for head in ("", "baseline frail\n"))
    (concern,) = (found for found in biased.diagnostics if found.code == "control-effect")
    assert "`fall`" in concern.message
    assert "control-effect" not in [found.code for found in adjusted.diagnostics]


def test_every_output_holds_every_outcome(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("baseline frail\n" + POINT + 'variant "plain" { model fall ~ drug\nmodel drug ~ 1 }', confounded())
    assert list(result.variants["plain"].outcomes) == ["harm", "score", "fall"]
    assert list(ltdsl.compile(POINT + 'variant "v" { model fall ~ drug }').outcomes["harm"]._program.variants) == []
    assert any("(variant plain)" in found.message for found in result.diagnostics if found.code == "control-effect")
    text = repr(result)
    assert text.index("harm ") < text.index("\nscore") < text.index("Negative controls") < text.index("\nfall")
    document = json.loads(result.to_json(suppress=10))
    assert [own["control"] for own in document["outcomes"]] == [False, False, True]
    assert {row["outcome"] for row in document["followers"]} == {"harm", "score", "fall"}
    assert all(row["followers"] % 5 == 0 for row in document["followers"])
    assert [len(axes.get_yticklabels()) for axes in result.plot.outcomes().axes][:3] == [2, 2, 1]
    assert repr(pickle.loads(pickle.dumps(result))) == text
    result.save("all.ltr")
    printed = CliRunner().invoke(main, ["report", "all.ltr", "--format", "csv", "--outcome", "score"]).stdout
    assert set(pl.read_csv(printed.encode())["outcome"]) == {"score"}


def test_the_editor_offers_every_outcome():
    for line in ("control ", "estimate always for ", "include for ", "msm "):
        text = f"decide drug\noutcome a, b\n{REGIMES}{line}"
        assert {"a", "b"} <= {offer.text for offer in completions(text, len(text))[1]}


def test_the_plan_is_of_one_outcome():
    study = ltdsl.compile(POINT)
    with pytest.raises(ltdsl.SpecError, match="--outcome"):
        study.features(**confounded())
    own = study.outcomes["fall"].with_settings(level=0.9)
    assert own.features(**confounded()).columns == ["row", "drug", "fall"]


def test_rows_that_stop_at_the_first_event_are_refused():
    rows = panel()["long by id, t"].filter(pl.col("y1").shift(fill_value=0).over("id") == 0)
    with pytest.raises(ltdsl.DataError, match=r"\(outcome y2\)"):
        run(spec_of("long by id, t", [1, 2], ["event"] * 3, ""), {"table": rows})


def test_a_group_stands_for_its_outcomes():
    spec = "baseline x, z\ngroup ys = a, b, c\ndecide drug\noutcome ys\nmodel ys ~ drug + x\nmodel b ~ drug + z\n"
    studies = ltdsl.compile(spec + REGIMES).outcomes
    assert ["~ drug + x" in study.explain() for study in studies.values()] == [True, False, True]


@pytest.mark.parametrize(
    ("lines", "code", "place"),
    [
        ("include for nothing when 1", "unknown-name", "nothing"),
        ("control drug", "unknown-name", "drug"),
        ("control b\nestimate always", "outcomes", "b"),
        ("model drug ~ a[t-1]", "outcomes", "a"),
        ("model b ~ drug + later", "look-ahead", "later"),
        ('variant "v" { event c }', "unknown-name", "c"),
        ('variant "v" { measure drug }', "variant", "measure drug"),
        ('variant "v" { each t in 1..4 {} }', "variant", "1..4"),
        ('variant "v" { measure x = b }', "look-ahead", "b"),
        ('variant "v" { clock every 1 day from 0 }', "variant", "clock every 1 day from 0"),
    ],
)
def test_lint_proves_each_outcome_and_variant(lines, code, place):
    spec = "each t in 1..2 {\nmeasure x\ndecide drug\nmeasure later\nevent a, b\n}\n" + REGIMES
    with pytest.raises(ltdsl.SpecError) as error:
        ltdsl.compile(spec + lines)
    assert {(d.code, d.span.text) for d in error.value.diagnostics if d.severity == "error"} == {(code, place)}


STUDY = (
    claims.HEAD
    + """codes bad = "Y01.0"
each t in 1..2 {
    decide drug = covered(rx, gap = 7 days)
    censor lost on left
    competing death on died
    event y on next(dx.day where dx.code in bad)
}
estimate always vs never at 2
"""
    + REGIMES
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("decide drug = covered(rx, gap = 7 days)", "decide drug = covered(rx, gap = 7 days) at 1"),
        ('ill = any(dx.code starts with "C" within 1 year)', 'ill = any(dx.code starts with "C")'),
        ('codes bad = "Y01.0"', 'codes bad = "Y01.0", "Y02.0"'),
        ("competing death on died", "censor death on died"),
        ('table rx = "rx.csv" by id dated day lasting supply', "table rx by id dated day lasting 20 days"),
    ],
)
def test_a_variant_of_a_definition_is_the_study_with_that_definition(old, new):
    line = "baseline " * new.startswith("ill") + new
    both = run(f'{STUDY}variant "v" {{ {line} }}', DATED)
    assert both.variants["v"].estimates.equals(run(STUDY.replace(old, new), DATED).estimates)
    assert both.estimates.filter(variant="v")["estimate"][0] != both.estimates["estimate"][0]


def test_a_variant_reads_its_own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fewer = DATED["rx"].filter(pl.col("id") % 3 > 0)
    fewer.write_csv("fewer.csv")
    both = run(STUDY + 'variant "v" { table rx = "fewer.csv" by id dated day lasting supply }', DATED)
    assert both.variants["v"].estimates.equals(run(STUDY, DATED | {"rx": fewer}).estimates)


def test_another_period_is_compared_on_the_same_day():
    spec = STUDY.replace("never at 2", "never") + "set measures = restricted_mean\n"
    both = run(spec + 'variant "v" { clock every 15 days from entry }', DATED)
    alone = run(spec.replace("every 30", "every 15").replace("1..2", "1..4"), DATED).estimates
    assert both.variants["v"].estimates.equals(alone)
    beside = both.estimates.filter(pl.col("reference").is_null(), variant="v", regime="always")
    own = alone.filter(pl.col("reference").is_null(), pl.col("time") % 2 == 0, regime="always")
    assert beside["time"].to_list() == (own["time"] // 2).to_list() == [1, 2, 1, 2]
    assert beside["estimate"].to_list() == (own["estimate"] * pl.Series([1.0, 1.0, 0.5, 0.5])).to_list()
    assert "15 days" not in repr(both).partition("\n\n")[2]
    shared = json.loads(both.to_json(suppress=5))["estimates"]
    assert {row["time"] for row in shared} == {1, 2}


@pytest.mark.parametrize(
    ("lines", "period", "own", "said"),
    [
        ("", "7 days", "", "no period of 7 days ends at 60 days"),
        ("estimate always at 1", "20 days", "", "no period of 20 days ends at 30 days"),
        ("", "1 month", "", "another unit"),
        ("", "15 days", "estimate always at 3", "none of the study's periods ends at 45 days"),
        ("regime late: drug = t > 1", "15 days", "", "counts periods"),
        ("feature used = sum(drug[..t-1])\nregime few: drug = used < 1", "15 days", "", "counts periods"),
        ("regime toss: drug = bernoulli(0.5)", "15 days", "", "counts periods"),
        ("model drug at 2 ~ baseline + drug[t-1]", "15 days", "", "counts periods"),
        ("msm hazard(y) ~ drug + t", "15 days", "", "counts periods"),
        ("regime late: drug = t > 1", "15 days", "regime late: drug = t > 2\nestimate late at 4", None),
        ("regime stay: drug = drug[t-1]\nmodel y ~ baseline + drug[t-2..t]", "60 days", "", None),
    ],
)
def test_another_period_changes_no_other_span(lines, period, own, said):
    spec = f'{STUDY}{lines}\nvariant "v" {{\nclock every {period} from entry\n{own}\n}}'
    if said is None:
        assert "with estimates at" in ltdsl.compile(spec).explain()
    else:
        with pytest.raises(ltdsl.SpecError, match=said):
            ltdsl.compile(spec)
