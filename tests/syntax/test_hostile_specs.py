"""Input that once ended in a traceback or a hang, most of it found by benchmarks/fuzz_specs.py or large_specs.py."""

import polars as pl
import pytest

import ltdsl
from ltdsl.diagnostics import Source
from ltdsl.lint.check import check
from ltdsl.util import limits


def study(times, *lines, measure="x"):
    return "\n".join([f"baseline w\neach t in 1..{times} {{\nmeasure {measure}\ndecide a\nevent y\n}}", *lines])


def chain(numbers):
    return "\n".join(f"feature f{i} = f{i - 1} + 1" for i in numbers)


REFUSED = {
    "NUL": ('data "a\0.csv"', "syntax"),
    "half a character": (study(2, measure="\udc80"), "syntax"),
    "too many words": ("x " * 100_001, "limit"),
    "a long name": (f"baseline {'x' * 5_000}{{1..9999}}", "limit"),
    "many ranges": ("group g = " + ", ".join(["x{1..9999}"] * 500), "limit"),
    "signs": (study(2, f"model a ~ I({'-' * 2_000}x)"), "limit"),
    "calls": (study(2, f"model a ~ {'log(' * 2_000}x{')' * 2_000}"), "limit"),
    "subscripts": (study(2, f"model a ~ {'x[' * 2_000}t{']' * 2_000}"), "limit"),
    "variants within variants": (study(2, 'variant "v" {' * 2_000 + "}" * 2_000), "limit"),
    "features, each from the last": (study(1, "feature f0 = x", chain(range(1, 1_500))), "limit"),
    "features, each from the next": (study(2, "feature g = since(f1500)", chain(range(1_500, 0, -1))), "limit"),
    "a product of flagged values": (
        study(2, f"model a ~ {':'.join(f'v{i}' for i in range(1, 200))}", measure="v{1..200} else flagged"),
        "limit",
    ),
    "many outcomes": ("decide a\noutcome y{1..9000}", "limit"),
    "many variants": (study(100, *(f'variant "v{i}" {{}}' for i in range(1_000))), "limit"),
    "a huge grid": (study("1e18"), "limit"),
    "a flood of errors": (study(2, *(f"feature f{i} = u{i}" for i in range(2_000))), "limit"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_ends_in_a_diagnostic(name):
    text, code = REFUSED[name]
    with pytest.raises(ltdsl.SpecError) as error:
        ltdsl.compile(text)
    assert code in {found.code for found in error.value.diagnostics}
    assert len(str(error.value).encode()) < 100_000


def test_shared_branches_are_not_walked_once_for_each_path():
    doubling = [f"feature f{i} = if x > {i} then f{i - 1} else f{i - 1}" for i in range(1, 29)]
    with pytest.raises(ltdsl.SpecError, match="another value"):
        ltdsl.compile(study(2, "feature f0 = x > 0", *doubling, "regime r: a = if w then f28 else 2"))


def steps(text, monkeypatch):
    """The work of compiling, which unlike a time is the same on every machine."""
    spent = []
    monkeypatch.setattr("ltdsl.compiler.findings.Findings.spend", lambda _, count, span=None: spent.append(count))
    assert not [found for found in check(Source("long.ltm", text)).diagnostics if found.severity == "error"]
    return sum(spent)


@pytest.mark.parametrize("term", ["x", "mean(x[..t])", "max(x[t-90..t])", "sum(x[..t] < w)", "since(x < 1)"])
def test_work_grows_no_faster_than_the_grid(term, monkeypatch):
    short, long = (
        steps(study(times, f"model a ~ {term}", "model y ~ a", measure="x carried"), monkeypatch)
        for times in (100, 400)
    )
    assert long < 4.4 * short


def test_variants_share_the_limit_on_work(monkeypatch):
    monkeypatch.setattr(limits, "COMPILE_STEPS", 2_000)
    ltdsl.compile(study(10))
    with pytest.raises(ltdsl.SpecError, match="steps to compile"):
        ltdsl.compile(study(10, *(f'variant "v{i}" {{ set seed = {i} }}' for i in range(50))))


def test_long_windows_agree_with_polars_own():
    times = 40
    x = pl.Series([None if t % 7 > 3 else float(t * 37 % 11) for t in range(times)])
    table = pl.DataFrame({"id": 1, "time": range(1, times + 1), "w": 5, "x": x, "z": x, "a": 0, "y": 0})
    expected = {
        "sum(x[..t] < w)": (x < 5).fill_null(False).cum_sum(),
        "mean(x[t-20..t])": x.rolling_mean(21, min_samples=1),
        "max(x[t-16..t])": x.rolling_max(17, min_samples=1),
        "count(x[..t])": x.cum_count(),
        "last(x[..t])": x.forward_fill(),
        "z + 0": x.forward_fill(),
    }
    features = [f"feature f{i} = {expression}" for i, expression in enumerate(expected)]
    models = ["model a ~ f{0..5}", "model y ~ a", "data long by id, time"]
    got = ltdsl.compile(study(times, *features, *models, measure="x, z carried")).plan(table).collect().sort("time")
    for i, values in enumerate(expected.values()):
        assert got[f"f{i}"].to_list() == pytest.approx(values.to_list())
