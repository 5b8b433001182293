"""Where the records can be read two ways, the run stops, and the line that it names gives the right value."""

import re

import numpy as np
import polars as pl
import pytest

import ltdsl
from ltdsl.assess.protocol import assumptions
from ltdsl.cohort.assemble import assemble
from ltdsl.diagnostics import Source
from ltdsl.editor.completion import completions
from ltdsl.syntax.layout import formatted

SPEC = """
data by id
table dx by id dated day
clock every 100 days from entry
each t in 1..4 {
    decide drug on time_zero when arm == 1 at 1
    event  stroke on first(dx.day)
}
regime never: drug = 0
estimate never at 4
"""
N, RATE = 3000, 1 / 1000
RISK = 1 - np.exp(-400 * RATE)


def register(spread=1000, seed=0):
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, spread, N) + 1
    people = pl.DataFrame({"id": range(N), "entry": entry, "arm": np.arange(N) % 10 == 0})
    onset = entry + np.floor(rng.exponential(1 / RATE, N)).astype(int)
    return people, pl.DataFrame({"id": range(N), "day": onset})


def found(spec, people, **tables):
    """The warnings and errors."""
    try:
        notes = assemble(ltdsl.compile(spec)._bind(people, tables)).follow_up.notes
    except ltdsl.DataError as error:
        notes = error.diagnostics
    return [note for note in notes if note.severity != "note"]


def remedy(code, spec, people, **tables):
    """The first thing that the one error's hint says to write."""
    (error,) = [note for note in found(spec, people, **tables) if note.severity == "error"]
    assert error.code == code
    return re.findall("`(.+?)`", error.hint)[0]


def risk(spec, people, **tables):
    return ltdsl.compile(spec).run(people, progress=False, **tables).estimates["estimate"][0]


def in_block(spec, line):
    return spec.replace("    event ", f"    {line}\n    event ")


@pytest.mark.parametrize(("spread", "end"), [(1000, 1000), (1, 250)], ids=["entry over years", "entry at once"])
def test_follow_up_past_the_end_of_the_data(spread, end):
    people, dx = register(spread)
    assert found(SPEC, people, dx=dx) == []
    dx = dx.filter(pl.col("day") <= end)
    line = remedy("silence", SPEC, people, dx=dx)
    assert line == f"censor data_end on {dx['day'].max()}"
    assert found(SPEC + "assume stroke complete", people, dx=dx) == []
    if spread > 1:
        assert risk(in_block(SPEC, line), people, dx=dx) == pytest.approx(RISK, abs=0.025)
    else:
        assert found(SPEC.replace("never at 4", "never at 2"), people, dx=dx) == []


def test_a_silence_is_found_despite_a_stray_date_in_a_column_and_before_the_data_begin():
    people, dx = register()
    kept = dx.filter(pl.col("day") <= 1000)
    stray = pl.concat([kept, pl.DataFrame({"id": 0, "day": 40_000})])
    assert remedy("silence", SPEC, people, dx=stray) == "censor data_end on 1000"
    as_column = SPEC.replace("first(dx.day)", "day").replace("table dx by id dated day", "")
    assert remedy("silence", as_column, people.join(kept, on="id", how="left")).startswith("censor data_end")
    late = dx.filter(pl.col("day") >= 400)
    line = remedy("silence", SPEC, people, dx=late)
    assert risk(SPEC + line, people, dx=late) == pytest.approx(RISK, abs=0.025)


def test_prescriptions_that_end_before_follow_up_does():
    (people, dx), (_, later) = register(), register(seed=1)
    rx = later.with_columns(day=people["entry"] + 1 + later["day"] % 700)
    spec = (
        SPEC.replace("time_zero when arm == 1 at 1", "first(rx.day)").replace("100 days", "20 days")
        + "table rx by id dated day"
    )
    assert "silence" not in [note.code for note in found(spec, people, dx=dx, rx=rx)]
    assert remedy("silence", spec, people, dx=dx, rx=rx.filter(pl.col("day") < 700)).startswith("censor data_end on 69")


@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_outcomes_that_taper_off_are_no_silence(spread, seed):
    people, _ = register(spread, seed)
    soon = 1 + np.random.default_rng(seed).exponential(20, N).astype(int)
    assert found(SPEC, people, dx=people.select("id", day=pl.col("entry") + soon).head(N // 5)) == []


@pytest.mark.parametrize("condition", ["not covered(enrol, gap = 0 days)", "happened(last)"])
def test_cover_that_ends_within_a_period(condition):
    people, dx = register()
    people = people.with_columns(last=pl.col("entry") + np.random.default_rng(1).integers(1, 500, N))
    spec = SPEC.replace("clock", "table enrol by id dated entry until last\nclock")
    judged, seen = in_block(spec, f"censor left when {condition}"), dx.filter(pl.col("day") <= people["last"])
    assert found(judged, people, dx=dx, enrol=people) == []  # the outcomes go on being recorded
    line = remedy("silence", judged, people, dx=seen, enrol=people)
    assert risk(in_block(spec, line), people, dx=seen, enrol=people) == pytest.approx(RISK, abs=0.03)


def arms(**columns):
    """Of 100 untreated, 30 have a stroke."""
    people = pl.DataFrame({"id": range(200), "entry": 0, "arm": [0, 1] * 100}).with_columns(**columns)
    return people, pl.DataFrame({"id": range(60), "day": 50})


def test_leaving_on_the_day_of_time_zero():
    people, dx = arms()
    ends = pl.DataFrame({"id": range(100, 200), "end": 0})
    spec = (
        in_block(SPEC.replace("100 days", "10 years"), "censor left on next(ends.end)") + "table ends by id dated end "
    )
    line = remedy("same-day", spec, people, dx=dx, ends=ends)
    assert risk(spec + line, people, dx=dx, ends=ends) == pytest.approx(0.6, abs=0.015)
    assert risk(spec + "same_day before", people, dx=dx, ends=ends) == pytest.approx(0.3)


@pytest.mark.parametrize("competing", ["", "competing died on death"])
def test_someone_last_seen_on_a_periods_last_day_was_seen_for_all_of_it(competing):
    people, dx = arms(last=pl.when(pl.col("id").is_between(40, 99)).then(99).otherwise(900), death=None)
    spec = SPEC.replace(
        "event  stroke on first(dx.day)", f"censor lost on last\n{competing}\noutcome y: binary = any(dx.day)"
    )
    assert risk(spec.replace("never at 4", "never at 1"), people, dx=dx) == pytest.approx(0.3)


@pytest.mark.parametrize(("tested", "severity"), [(1, "warning"), (50, "error")])
def test_tests_on_the_day_of_the_decision(tested, severity):
    people, dx = arms()
    earlier = people.select("id", day=-10, value=0)
    spec = (
        SPEC.replace("    decide", "    measure high = last(labs.value) > 5\n    decide")
        + "table labs by id dated day "
    )
    labs = pl.concat([earlier, earlier.tail(tested).with_columns(day=0, value=9)])
    assert [(note.code, note.severity) for note in found(spec, people, dx=dx, labs=labs)] == [("same-day", severity)]
    assert found(spec, people, dx=dx, labs=labs.with_columns(pl.col("value") // 2)) == []
    for order, high in (("before", tested), ("after", 0)):
        rows = ltdsl.compile(f"{spec} same_day {order}").features(people, dx=dx, labs=labs)
        assert rows.filter(t=1)["high"].sum() == high


def test_a_date_of_the_peoples_table_on_the_day_of_the_decision():
    people, dx = arms(operated=pl.when(pl.col("id") < 20).then(0))
    spec = SPEC.replace("    decide", "    measure surgery on operated\n    decide")
    spec = spec.replace("data by id", "data by id " + remedy("same-day", spec, people, dx=dx))
    assert ltdsl.compile(spec).features(people, dx=dx).filter(t=1)["surgery"].sum() == 20


def test_the_record_that_makes_a_decision_is_no_tie_but_a_test_beside_it_is():
    people, dx = arms()
    visits = pl.concat(
        [people.select("id", "arm", day=0, value=1), people.select("id", arm=pl.lit(0, pl.Int64), day=-9, value=0)]
    )
    spec = SPEC.replace("on time_zero when arm == 1", "= any(visits.arm == 1)") + "table visits by id dated day\n"
    spec = spec.replace("each", "baseline x = READ\neach")
    assert found(spec.replace("READ", "any(visits.arm == 1)"), people, dx=dx, visits=visits) == []
    assert (
        remedy("same-day", spec.replace("READ", "last(visits.value)"), people, dx=dx, visits=visits)
        == "same_day before"
    )


def test_both_drugs_on_the_index_day():
    people, dx = arms()
    rx = people.select("id", day=0, drug=pl.when(pl.col("arm") == 1).then(pl.lit("new")).otherwise(pl.lit("old")))
    spec = SPEC.replace("on time_zero when arm == 1", '= first(rx.drug) == "new"').replace("entry", "first(rx.day)")
    spec += "table rx by id dated day\n"
    alike = pl.concat([rx, rx.filter(drug="old").with_columns(drug=pl.lit("older"))])
    assert found(spec, people, dx=dx, rx=alike) == []
    both = pl.concat([rx, rx.tail(100).with_columns(drug=pl.col("drug").reverse())])
    line = remedy("same-day", spec, people, dx=dx, rx=both)
    assert [risk(spec + line, people, dx=dx, rx=order) for order in (both, both.reverse())] == pytest.approx([0.6] * 2)


def test_outcomes_on_the_day_of_time_zero_stop_only_beyond_chance():
    people, dx = arms()
    assert found(SPEC, people, dx=dx.with_columns(day=pl.col("id"))) == []
    at_once = dx.with_columns(day=50 * (pl.col("id") >= 20))
    assert remedy("same-day", SPEC, people, dx=at_once) == "next(…)"
    assert risk(SPEC.replace("dated day", "dated day same_day after"), people, dx=at_once) == pytest.approx(0.3)


def test_treatment_before_time_zero():
    people, dx = arms(start=pl.when(pl.col("arm") == 1).then(-30 * (pl.col("id") < 50)))
    spec = SPEC.replace("time_zero when arm == 1", "start")
    line = remedy("prevalent-user", spec, people, dx=dx)
    assert ltdsl.compile(spec + line).features(people, dx=dx)["id"].n_unique() == 175
    assert found(spec + 'assume drug prevalent because "a landmark"', people, dx=dx) == []

    spec = SPEC.replace("on time_zero when arm == 1", "= last(doses.mg) > 0") + "table doses by id dated day"
    doses = pl.concat([people.select("id", day=-5, mg=0), people.filter(arm=1).select("id", day=0, mg=20)])
    assert found(spec, people, dx=dx, doses=doses) == []
    assert remedy("prevalent-user", spec, people, dx=dx, doses=doses.with_columns(pl.col("day") - 1))


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%Y-%m-%d", "days", "days from 1960"])
def test_end_dates_given_as_lengths(spelling):
    people, dx = register()
    rx = people.head(500).select("id", day="entry", end=pl.col("entry") + 30 + pl.col("id") % 300)
    spec = SPEC.replace("on time_zero when arm == 1 at 1", "= covered(rx)") + "table rx by id dated day "
    lengths = rx.with_columns(pl.col("end") - pl.col("day") + 1)
    expected = ltdsl.compile(spec + "lasting end").features(people, dx=dx, rx=lengths)
    if spelling != "days":
        dates = (pl.selectors.by_name("entry", "day", "end", require_all=False) + 17_000).cast(pl.Date)
        people, dx, rx = (table.with_columns(dates) for table in (people, dx, rx))
        if spelling == "days from 1960":
            spelled = rx.with_columns(pl.col("end").cast(pl.Int32) + 3653)
            assert remedy("wrong-date", spec + "lasting end", people, dx=dx, rx=spelled) == "until end"
            return
        rx = rx.with_columns(pl.col("end").dt.to_string(spelling).cast(pl.String if "-" in spelling else pl.Int64))
    line = remedy("wrong-type" if "-" in spelling else "wrong-date", spec + "lasting end", people, dx=dx, rx=rx)
    assert ltdsl.compile(spec + line).features(people, dx=dx, rx=rx).equals(expected)


def test_a_record_needs_an_end_and_cover_that_never_began_cannot_lapse():
    people, dx = arms()
    enrol = people.select("id", start=-10, end=pl.when(pl.col("id") < 100).then(900))
    spec = in_block(SPEC, "censor left on lapse(enrol)") + "table enrol by id dated start until end "
    assert remedy("missing-date", spec.replace("lapse", "end_of"), people, dx=dx, enrol=enrol) == "lasting 30 days"
    assert risk(spec + "lasting 100 years", people, dx=dx, enrol=enrol) == pytest.approx(0.3)
    assert remedy("open-follow-up", spec, people, dx=dx, enrol=enrol.drop_nulls()) == "include when covered(…)"
    assert risk(spec.replace("lapse", "end_of"), people, dx=dx, enrol=enrol.drop_nulls()) == pytest.approx(0.6)


@pytest.mark.parametrize("line", ["set seed = 1", 'include "early" when not happened(500)', "set level = 0.9"])
def test_a_variant_is_cut_as_a_study_of_its_own(line):
    people, dx = register()
    people = people.with_columns(last=pl.col("entry") + np.random.default_rng(1).integers(1, 900, N))
    spec = in_block(SPEC, "censor left on last")
    varied = ltdsl.compile(f'{spec}variant "v" {{ {line} }}').run(people, dx=dx, progress=False).estimates
    assert varied["estimate"].to_list() == [risk(spec, people, dx=dx), risk(spec + line, people, dx=dx)]
    assert (varied["estimate"].n_unique() == 1) == ("level" in line)


@pytest.mark.parametrize("origin", [0, pl.col("entry")], ids=["days since entry", "dates"])
def test_a_later_start_cannot_decide_the_arm(origin):
    people, dx = register()
    wait = np.random.default_rng(1).integers(1, 300, N)
    started = people.with_columns(
        start=pl.when(people["entry"] + wait <= dx["day"], pl.col("id") % 2 == 0).then(wait) + origin
    )
    spec = SPEC.replace("arm == 1", "coalesce(start, 0) > 0")
    assert remedy("look-ahead", spec, started, dx=dx) == "decide drug on start"
    assert found(spec, people.with_columns(start=pl.when(pl.col("id") % 2 == 0).then(wait) + origin), dx=dx) == []


def test_a_column_beside_the_treatment_is_refused_where_only_the_treated_have_the_row():
    people, dx = arms()
    visits = pl.concat(
        [people.select("id", arm=0 * pl.col("arm"), day=-9, dose=1), people.select("id", "arm", day=0, dose=2)]
    )
    spec = SPEC.replace("on time_zero when arm == 1", "= any(visits.arm == 1)").replace(
        "each", "baseline x = last(visits.dose)\neach"
    )
    spec += "table visits by id dated day same_day before"
    assert found(spec, people, dx=dx, visits=visits) == []
    assert remedy("look-ahead", spec, people, dx=dx, visits=visits.filter((pl.col("arm") == 1) | (pl.col("day") < 0)))


def test_the_new_words_are_formatted_offered_explained_and_reported():
    spec = in_block(SPEC, "censor left on end_of(enrol, gap = 30 days)").lstrip()
    spec += 'table enrol by id dated entry until last same_day after\nassume drug prevalent because "a landmark"\n'
    assert formatted(Source("", spec.replace("gap = ", "gap=").replace(" until ", "   until  "))) == spec
    for typed, words in (("table a by id dated d ", {"until"}), ("assume drug ", {"prevalent", "complete"})):
        assert words <= {offer.text for offer in completions(spec + typed, len(spec + typed))[1]}
    study, (people, dx) = ltdsl.compile(spec), arms(last=900)
    assert "end_of(enrol, gap = 30 days): the last day of the spell" in study.explain()
    assert "left on 900: followed through the last period" in study.explain_person(199, people, dx=dx, enrol=people)
    stated = assumptions(study._program)
    assert "`drug` may have been taken up before time zero: a landmark." in stated["Stated in the spec"]
    assert "A record of `enrol` comes after a decision" in stated["Order of events"][1]


def test_a_year_of_records_is_lacking():
    people, dx = register(2000)
    dx = dx.filter(~pl.col("day").is_between(1000, 1365))
    line = remedy("silence", SPEC, people, dx=dx)
    assert risk(in_block(SPEC, line), people, dx=dx) == pytest.approx(RISK, abs=0.03)
    # Every winter's outcomes, and no others, are a season.
    people, dx = register(2000)
    assert found(SPEC, people, dx=dx.filter(pl.col("day") % 365 < 200)) == []


def test_codes_that_begin_over_a_year_into_follow_up():
    people, dx = register(2000)
    dx = dx.with_columns(code=pl.when(pl.col("day") < 700).then(434).otherwise(163))
    spec = SPEC.replace("dx.day)", "dx.day where dx.code == 163)")
    assert risk(spec + remedy("silence", spec, people, dx=dx), people, dx=dx) == pytest.approx(RISK, abs=0.03)


@pytest.mark.parametrize("test", ["count(visits.day within 20 days) == 0", "days_since(last(visits.day)) > 20"])
def test_a_count_or_an_age_of_records_that_is_judged_once_a_period(test):
    people, dx = register()
    people = people.with_columns(last=pl.col("entry") + np.random.default_rng(1).exponential(300, N).astype(int))
    visits = people.select("id", day=pl.int_ranges(pl.col("entry") - 1, pl.col("last") + 1, 15)).explode("day")
    dx = dx.filter(pl.col("day") <= people["last"] + 13)
    spec = SPEC + "table visits by id dated day same_day before"
    line = remedy("silence", in_block(spec, f"censor gone when {test}"), people, dx=dx, visits=visits)
    assert line == "censor gone on lapse(visits.day, gap = 20 days)"


def test_cover_that_ends_on_the_day_before_the_outcome():
    people, dx = register()
    people, spec = people.with_columns(last=dx["day"] - 1), in_block(SPEC, "censor left on last")
    more = remedy("same-row", spec, people, dx=dx)
    assert risk(spec.replace("on last", f"on last {more}"), people, dx=dx) == pytest.approx(RISK, abs=0.02)
    assert found(spec + "assume left independent", people, dx=dx) == []
    assert found(spec, people.with_columns(last=pl.col("entry") + pl.col("id") % 500), dx=dx) == []


def test_an_arm_of_those_who_were_ever_treated():
    (people, dx), rng = register(), np.random.default_rng(1)
    last, start = (people["entry"] + rng.exponential(mean, N).astype(int) for mean in (1500, 400))
    people = people.with_columns(last=last, arm=(start < last) & (start < dx["day"]))
    spec = in_block(SPEC, "censor left on last")
    assert remedy("look-ahead", spec, people, dx=dx) == "decide drug on DATE"
    assert found(spec + "assume drug assigned", people, dx=dx) == []
    # A vaccine prevents nine outcomes in ten, and no loss.
    people = people.with_columns(arm=pl.col("id") % 2 == 0)
    dx = dx.with_columns(day=people["entry"] + (dx["day"] - people["entry"]) * (1 + 9 * people["arm"].cast(int)))
    assert found(spec, people, dx=dx) == []


@pytest.mark.parametrize("none", ["1900-01-01", "1899-12-30", "1970-01-01", -1, -999])
def test_a_date_that_stands_for_none(none):
    people, dx = register()
    people = people.with_columns(last=pl.when(pl.col("id") % 2 == 0).then(pl.col("entry") + 200))
    if isinstance(none, str):
        people = people.with_columns((pl.col("entry", "last") + 15_000).cast(pl.Date).cast(pl.String))
        dx = dx.with_columns((pl.col("day") + 15_000).cast(pl.Date))
    spec = in_block(SPEC, "censor left on last")
    (error,) = [
        x for x in found(spec, people.with_columns(pl.col("last").fill_null(none)), dx=dx) if x.severity == "error"
    ]
    assert (error.code, f"`last` is {none} for 1,500 people" in error.message) == ("wrong-date", True)


def test_an_outcome_whose_date_stands_for_none_is_not_passed_over():
    people, dx = register()
    people = people.with_columns((pl.col("entry") + 15_000).cast(pl.Date))
    dx = dx.with_columns(
        day=pl.when(pl.col("id") % 3 == 0).then(-25_567).otherwise(pl.col("day") + 15_000).cast(pl.Date)
    )
    (error,) = found(SPEC.replace("first(", "next("), people, dx=dx)
    assert error.message.startswith("`day` is 1900-01-01 for 1,000 people")


def test_records_of_an_unknown_cluster_are_named():
    people, dx = register()
    spec = SPEC.replace("dx by id", "dx by patient") + "cluster patient"
    people, dx = people.with_columns(patient=pl.col("id") + 5000), dx.select("day", patient=pl.col("id") + 5000)
    (other,) = found(spec, people[1:], dx=dx[:2000])[:1]
    assert "the ids of 1 person (patient 5000) not in the people's table" in other.message
    padded = dx.with_columns(
        patient=pl.when(pl.col("patient") < 6000).then(pl.lit("0")).otherwise(pl.lit(""))
        + pl.col("patient").cast(pl.String)
    )
    assert [(x.code, x.severity) for x in found(spec, people, dx=padded)] == [("unmatched-record", "error")]


@pytest.mark.parametrize(
    "decision", ['= any(rx.drug == "a")', '= covered(rx.drug == "a")', 'on first(rx.day where rx.drug == "a")']
)
@pytest.mark.parametrize("zero", ['first(rx.day where rx.drug in ("a", "b"))', "first(rx.day)"])
def test_both_drugs_on_the_index_day_under_one_decision(decision, zero):
    people, dx = register()
    rx = people.select("id", day="entry", drug=pl.when("arm").then(pl.lit("a")).otherwise(pl.lit("b")))
    spec = SPEC.replace("from entry", f"from {zero}").replace("on time_zero when arm == 1", decision)
    spec += "table rx by id dated day lasting 30 days\n"
    assert not found(spec, people, dx=dx, rx=rx)
    rx = pl.concat([rx, rx.filter(drug="b").head(90).with_columns(drug=pl.lit("a"))])
    (error,) = found(spec, people, dx=dx, rx=rx)
    assert (error.code, error.severity, "for 90 people" in error.message) == ("same-day", "error", True)
    for line in ('include when not tied(rx.drug == "a")', "assume drug assigned"):
        assert not found(spec + line, people, dx=dx, rx=rx)
    two = spec.replace("    event", '    decide other = any(rx.drug == "b") at 1\n    event')
    assert not found(two.replace("drug = 0", "drug = 0, other = 1"), people, dx=dx, rx=rx)


def test_both_drugs_on_the_index_day_in_two_columns():
    people, dx = register()
    spec = SPEC.replace("from entry", "from min(a, b)").replace("time_zero when arm == 1", "a")
    people = people.with_columns(a=pl.when("arm").then("entry"), b=pl.when(~pl.col("arm")).then("entry"))
    assert not found(spec, people, dx=dx)
    (error,) = found(spec, people.with_columns(b=pl.when(pl.col("id") % 20 > 0).then("entry")), dx=dx)
    assert (error.code, "for 150 people" in error.message) == ("same-day", True)


@pytest.mark.parametrize(("name", "code"), [("code", "missing-value"), ("id", "unmatched-record")])
@pytest.mark.parametrize("test", ['== "I63"', 'starts with "I6"', "in strokes"])
def test_outcomes_without_a_code_or_an_id(name, code, test):
    people, dx = register()
    spec = SPEC.replace("dx.day)", f"dx.day where dx.code {test})") + 'codes strokes = "I63"\n'
    dx = dx.with_columns(code=pl.lit("I63"))
    few, many = (dx.with_columns(pl.when(pl.col("id") >= count).then(name).alias(name)) for count in (8, 300))
    assert [(x.code, x.severity) for x in found(spec, people, dx=few)] == [(code, "warning")]
    (error,) = [x for x in found(spec, people, dx=many) if x.severity == "error"]
    line = f"and not missing(dx.{name})"
    assert (error.code, line in error.hint) == (code, True)
    assert all(x.severity == "warning" for x in found(spec.replace(test, f"{test} {line}"), people, dx=many))
    fates = assemble(ltdsl.compile(spec)._bind(people, {"dx": few})).follow_up.outcomes
    assert [row.outcomes for row in fates if row.stage in ("recorded", "undecided", "unplaced")] == [N, 8]


def test_an_empty_second_diagnosis_leaves_nothing_open():
    people, dx = register()
    spec = SPEC.replace("dx.day)", 'dx.day where dx.main == "I63" or dx.other == "I63")')
    codes = {"main": ["I63", "J10", "J10"], "other": [None, "I63", None]}
    dx = dx.with_columns(pl.Series(name, values * (N // 3)) for name, values in codes.items())
    assert not found(spec, people, dx=dx)
    dx = dx.with_columns(main=pl.when(pl.col("id") > 600).then("main"))
    assert [x.code for x in found(spec, people, dx=dx)] == ["missing-value"]
    assert not found(spec.replace("where ", "where coalesce(").replace('"I63")', '"I63", 0))'), people, dx=dx)


@pytest.mark.parametrize(
    ("measure", "date"),
    [
        ("gone on last", "last"),
        ("gone = happened(last)", "last"),
        ("seen = covered(enrol)\n    measure gone = not seen[t]", "lapse(enrol)"),
    ],
)
def test_cover_that_is_judged_through_a_measure(measure, date):
    people, dx = register()
    people = people.with_columns(last=pl.col("entry") + np.random.default_rng(1).integers(1, 900, N))
    tables = {"enrol": people.select("id", "last", start=-5)} if "enrol" in date else {}
    spec = SPEC.replace("    decide", f"    measure {measure}\n    censor left when gone[t]\n    decide")
    spec += "table enrol by id dated start until last\n" * bool(tables)
    assert not found(spec, people, dx=dx, **tables)
    seen = dx.filter(dx["day"] <= people["last"])
    assert remedy("silence", spec, people, dx=seen, **tables) == f"censor left on {date}"
