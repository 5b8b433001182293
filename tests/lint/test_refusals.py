"""What cannot run is a warning to lint and an error to a run. What only misleads is a warning to both."""

import pytest
from click.testing import CliRunner

import ltdsl
from ltdsl.cli import main
from tests.reference.shipped import COHORT, REGIMES, TIMELINE, lint, run

DOSE = "decide dose: continuous\noutcome y\nregime two: dose = 2\nestimate two\n"
STUDY = TIMELINE + REGIMES


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (DOSE, "fixed-dose"),
        (STUDY + "msm death ~ sum(art[..t])", "msm-undefined"),
        (STUDY + "set methods = sdr\nset past = regime", "setting"),
        (STUDY + 'variant "v" { set targeting = covariate }', "setting"),
        (STUDY + "model art ~ history + I(cd4 where age > 40)", "malformed"),
        (STUDY + "model art ~ history + I(cd4, age = 40)", "malformed"),
        (STUDY + "regime r(x in 1, 2; x in 3): art = t > x", "malformed"),
        (STUDY + 'include when "adults"', "malformed"),
        (STUDY.replace("age,", "natural,") + "regime r: art = natural", "malformed"),
    ],
)
def test_lint_warns_and_a_run_refuses_before_it_reads_data(text, code):
    study = ltdsl.compile(text)
    assert [(one.code, one.severity) for one in study.diagnostics] == [(code, "warning")]
    with pytest.raises(ltdsl.SpecError) as raised:
        (study.features if code == "malformed" else study.run)("no such file.csv")
    assert [(one.code, one.severity) for one in raised.value.diagnostics] == [(code, "error")]


def test_the_shell_passes_lint_and_says_a_refusal_once(tmp_path):
    (path := tmp_path / "dose.ltm").write_text(DOSE)
    linted, ran = (CliRunner().invoke(main, [command, str(path)]) for command in ("lint", "run"))
    assert (linted.exit_code, linted.output.count("warning[fixed-dose]: the study cannot run")) == (0, 1)
    assert (ran.exit_code, ran.output.count("[fixed-dose]")) == (1, 1)


def test_a_malformed_spec_is_not_explained():
    with pytest.raises(ltdsl.SpecError, match="this condition is text"):
        ltdsl.compile(STUDY + 'include when "adults"').explain()


def test_an_override_lifts_a_refusal():
    study = ltdsl.compile(STUDY + "set methods = sdr\nset past = regime").with_settings(past="observed")
    assert study.run(COHORT).estimates.height


def test_a_known_line_takes_no_text_for_its_condition():
    with pytest.raises(ltdsl.DataError, match="`sex` holds text"):
        run("known art = 1 when sex")


@pytest.mark.parametrize(
    ("template", "wrong", "right", "code"),
    [
        ("feature f = {}", "count(cd4[..t] < 200)", "count(cd4[..t])", "miscount"),
        ("feature f = {}", "count(art[..t])", "sum(art[..t]) / count(art[..t])", "miscount"),
        ("feature low = cd4 < 200\nfeature f = {}(low[..t])", "count", "sum", "miscount"),
        ("set bootstrap = 50\n{}", "", 'variant "v" { set variance = bootstrap }', "no-effect"),
        ("numerator art ~ 1\n{}", "", "msm hazard(death) ~ art", "no-effect"),
        ("model art at {} ~ history\nmodel art ~ history", "1..3", "1..2", "no-effect"),
        ('variant "v" {{ regime {}: art = t > 1 }}', "alwys", "always", "no-effect"),
        ("known art = 1 when {}\nmsm hazard(death) ~ art + age", "cd4 < 100", "art[t-1] or age > 90", "msm-undefined"),
        ("known art = 1 when cd4 < 9\nmsm hazard(death) ~ art\n{}", "", "assume death ignores cd4", "msm-undefined"),
    ],
)
def test_a_line_that_misleads(template, wrong, right, code):
    severity = "error" if code == "miscount" or wrong == "alwys" else "warning"
    assert [(found.code, found.severity) for found in lint(template.format(wrong))] == [(code, severity)]
    assert lint(template.format(right)) == []


def test_an_override_of_the_outcome_at_a_time_without_a_step():
    timeline = TIMELINE.replace("art\n", "art at 1..2\n").replace("dropout", "dropout at 1..2")
    assert [one.code for one in lint("model death at 3 ~ history", timeline)] == ["no-effect"]
    assert lint("model death at 2 ~ history", timeline) == []


@pytest.mark.parametrize("reference", ["art[t-6]", "sum(art[t-12..t-1])"])
def test_a_lag_in_the_unit_of_the_grid(reference):
    line = f"feature f = {reference}"
    assert [one.code for one in lint(line, TIMELINE.replace("1..3", "0..24 step 6"))] == ["long-lag"]
    assert lint(line) == lint(line, TIMELINE.replace("1..3", "0..72 step 6")) == []
