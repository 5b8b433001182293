"""Where the data can be read in two ways the run stops, and each line that its hint offers gives that reading."""

import re

import polars as pl
import pytest

import ltdsl

END = "\nregime treat: drug = 1\nestimate treat\n"
POINT = "decide drug\noutcome died: binary"


def run(lines, table, **tables):
    return ltdsl.compile(lines + END).run(table, progress=False, **tables)


def risk(lines, table, **tables):
    return run(lines, table, **tables).estimates["estimate"][-1]


def stop(code, lines, table, **tables):
    with pytest.raises((ltdsl.DataError, ltdsl.SpecError)) as caught:
        run(lines, table, **tables)
    assert caught.value.diagnostics[0].code == code
    return caught.value.diagnostics[0]


def said(lines, table):
    return [(found.code, found.severity) for found in ltdsl.compile(lines + END).audit(table)]


def offered(found, start):
    return [line for line in re.findall("`(.+?)`", found.hint) if re.match(start, line)]


def arms(**counts):
    """The same people in each arm: for each column, how many have each value."""
    columns = {name: [value for value, count in own for _ in range(count)] for name, own in counts.items()}
    return pl.concat(pl.DataFrame(columns).with_columns(drug=drug) for drug in (0, 1))


@pytest.mark.parametrize("timeline", ["{}\nevent died", "{}\noutcome died", "each t in 1..1 {{\n{}\nevent died\n}}"])
@pytest.mark.parametrize("exit", ["censor left", "competing left", "censor left when gone == 1"])
def test_an_event_on_the_row_of_an_exit(timeline, exit):
    table = arms(died=[(1, 30), (0, 70)], left=[(1, 10), (0, 90)])
    table = table.with_columns(died_1="died", left_1="left", gone="left", gone_1="left")
    event = re.search(r"\w+ died", timeline)[0]
    lines = "decide drug\n" + timeline.format(exit)
    found = stop("same-row", lines, table)
    assert "20 of the 60 recorded `died`" in found.message
    counted, ignored = offered(found, r"\w+ (left|died)")
    if event.startswith("outcome"):
        assert risk(f"decide drug\n{counted}\n{exit}", table) == pytest.approx(0.3)
    else:
        assert risk(lines.replace(exit, counted), table) == pytest.approx(0.3)
    assert risk(lines.replace(event, ignored), table) == pytest.approx(20 / (90 if "censor" in exit else 100))


def test_one_such_row_in_hundreds_is_a_warning():
    table = arms(died=[(1, 300), (0, 700)], left=[(1, 1), (0, 999)])
    assert ("same-row", "warning") in said("decide drug\ncensor left\nevent died", table)


def test_values_that_go_on_after_censoring_do_not_stop_a_run():
    table = arms(left=[(1, 100), (0, 400)], died=[(1, 60), (0, 40), (1, 80), (0, 320)])
    assert ("same-row", "warning") in said("decide drug\ncensor left\noutcome died", table)
    table = arms(left_1=[(1, 100), (0, 400)], y_1=[(1, 20), (0, 400), (1, 80)], y_2=[(1, 36), (0, 464)])
    lines = "decide drug\neach t in 1..2 {\ncensor left at 1\nevent y\n}"
    assert "same-row" not in dict(said(lines, table))
    stop("same-row", lines, table.with_columns(y_2=0))


def test_censoring_for_a_decision_comes_first_by_design():
    table = arms(died=[(1, 30), (0, 70)], arm=[(0, 10), (1, 90)])
    assert risk("baseline arm\ndecide drug\nfeature left = drug != arm\ncensor off when left\nevent died", table) > 0


@pytest.mark.parametrize("word", ["NULL", "#N/A", "\\N", "NaN", "n/a", " "])
def test_a_word_for_missing_is_no_level_decision_or_cluster(word):
    table = arms(status=[("dead", 20), ("alive", 60), (word, 20)]).with_columns(died=pl.col("status") == "dead")
    outcome = 'outcome gone: binary = status == "dead"'
    for lines in (
        f"decide drug\n{outcome}",
        'decide drug = status == "dead"\noutcome died',
        f"cluster status\n{POINT}",
    ):
        assert "40 people" in stop("missing-value", lines, table).message
    assert risk(f"decide drug\ncensor lost when missing(status)\n{outcome}", table) == pytest.approx(0.25)
    assert risk("decide drug\n" + outcome.replace("status", 'coalesce(status, "none")'), table) == pytest.approx(0.2)


def test_a_word_that_the_spec_names_or_that_may_be_a_region_is_a_level():
    table = arms(gene=[("NULL", 20), ("wild", 80)], region=[("NA", 50), ("EU", 50)], died=[(0, 10), (1, 60), (0, 30)])
    assert risk('decide drug\noutcome y: binary = gene == "NULL"', table) == pytest.approx(0.2)
    assert risk(f"baseline region\n{POINT}", table) == pytest.approx(0.6)
    stop("missing-value", f"baseline gene\n{POINT}", table)


@pytest.mark.parametrize("other", ["heart_death", "Heart Death", "heart-death ", "heartdeath", "haert death"])
def test_a_second_spelling(other):
    table = arms(status=[("heart death", 15), (other, 15), ("alive", 70)])
    lines, test = "decide drug\noutcome died: binary = ", 'status == "heart death"'
    both, apart = offered(stop("unknown-level", lines + test, table), "status|and")
    assert risk(lines + both, table) == pytest.approx(0.3)
    assert risk(f"{lines}{test} {apart}", table) == pytest.approx(0.15)


@pytest.mark.parametrize("line", ['measure v = answer == "Yes"', "baseline answer"])
def test_an_initial_is_a_second_spelling(line):
    table = arms(answer=[("Yes", 30), ("Y", 20), ("unsure", 50)], died=[(0, 40), (1, 60)])
    assert "`Y`" in stop("unknown-level", f"{line}\n{POINT}", table).message


@pytest.mark.parametrize(
    ("level", "other"),
    [("HER2+", "HER2-"), ("febrile", "afebrile"), ("male", "female"), ("stage II", "stage III"), ("1-2", "12")],
)
def test_levels_that_only_look_alike(level, other):
    table = arms(status=[(level, 30), (other, 70)])
    assert said(f'decide drug\noutcome died: binary = status == "{level}"', table) == []


def test_a_rare_spelling_is_a_warning_and_one_of_the_ineligible_is_nothing():
    table = arms(status=[("dead", 300), ("Dead", 1), ("alive", 699)], age=[(50, 300), (10, 1), (50, 699)])
    lines = 'decide drug\noutcome died: binary = status == "dead"'
    assert said(lines, table) == [("unknown-level", "warning")]
    assert said(f"baseline age\n{lines}\ninclude when age > 18", table) == []


@pytest.mark.parametrize("line", ["cluster ward", "baseline ward"])
def test_two_spellings_that_the_spec_does_not_name(line):
    table = arms(ward=[("North", 50), ("north", 10), ("South", 40)], died=[(0, 30), (1, 70)])
    found = stop("unknown-level", f"{line}\n{POINT}", table)
    assert "`North` and `north`" in found.message and "20 people" in found.message
    (merged,) = offered(found, "if")
    assert set(ltdsl.compile(f"baseline ward = {merged}\n{POINT}").features(table)["ward"]) == {"North", "South"}


def test_an_accent_is_the_same_however_a_text_file_stores_it(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("town,drug\nZürich,1\nZu\u0308rich,1\nBern,1\nBern,1\n".encode())
    assert risk('decide drug\noutcome y: binary = town == "Zürich"', path) == pytest.approx(0.5)


def test_a_code_that_never_occurs():
    table = arms(status=[(0, 60), (1, 10), (2, 30)])
    found = stop("unknown-level", "decide drug\ncensor lost when status == 1\nevent died when status == 3", table)
    assert (found.span.line, found.span.text, found.hint[:25]) == (3, "3", "it holds `0`, `1` and `2`")
    accounted = "decide drug\ncensor lost when status == 1\ncompeting other when status == 3\nevent y when status == 2"
    assert said(accounted, table) == [("unknown-level", "note")]


DATED = """data by episode
table dx by patient dated day
clock every 365 days from 0
each t in 1..1 {{
    measure sick = any(dx.code == "A")
    decide  drug on time_zero when arm == 1
    event   stroke on first(dx.day where dx.code in ({}))
}}
model drug ~ 1
"""
EPISODES = pl.DataFrame({"episode": range(100), "patient": list(range(50)) * 2, "arm": [0] * 50 + [1] * 50})
DIAGNOSES = pl.DataFrame({"patient": range(20), "day": [-5, 100] * 10, "code": ["A", "B"] * 10})


def test_a_table_keyed_by_another_id_goes_to_each_row_of_its_cluster():
    lines = DATED.format('"B"')
    (line,) = offered(stop("ambiguous-column", lines, EPISODES, dx=DIAGNOSES), "cluster")
    assert risk(lines + line, EPISODES, dx=DIAGNOSES) == pytest.approx(0.2)


def test_hundreds_of_absent_codes_are_one_note_at_their_own_line():
    codes = ", ".join(['"B"', *(f'"Z{number}"' for number in range(400))])
    audit = ltdsl.compile(DATED.format(codes) + "cluster patient" + END).audit(EPISODES, dx=DIAGNOSES)
    (found,) = [found for found in audit if found.code == "unknown-level"]
    assert (found.severity, found.span.line) == ("note", 7)
    assert "395 more" in found.message
    assert len(str(found)) < 1_000


@pytest.mark.parametrize(
    ("separator", "cells", "decimal", "meant"),
    [
        (";", ["1.234,5", "987", "12.000"], None, [1234.5, 987, 12_000]),
        ("\t", ["1,234,567", "987", "1,000"], None, [1_234_567, 987, 1000]),
        (";", ["1'234", "987", "1 000"], None, [1234, 987, 1000]),
        (",", ["1.234", "2.500", "3"], None, [1.234, 2.5, 3]),
        ("\t", ["1.234", "987", "1.000"], "comma", [1234, 987, 1000]),
        ("\t", ["1.234", "987", "1.000"], "point", [1.234, 987, 1]),
        ("\t", ["1,234", "2,500", "1,000"], "point", [1234, 2500, 1000]),
    ],
)
def test_thousands_marks(separator, cells, decimal, meant, tmp_path):
    rows = [("cd4", "drug", "died"), *((cell, "1", "0") for cell in cells)]
    (path := tmp_path / "a.txt").write_text("\n".join(map(separator.join, rows)))
    lines = f"baseline cd4\n{POINT}\ninclude when cd4 > 0\n"
    if decimal:
        line = f"set decimal = {decimal}"
        assert line in stop("ambiguous-number", lines, path).hint
        lines += line
    assert ltdsl.compile(lines).features(path)["cd4"].to_list() == meant


def test_a_variant_drops_no_criterion_unasked():
    table = arms(age=[(10, 20), (40, 40), (70, 40)], died=[(1, 30), (0, 50), (1, 20)])
    lines = f'baseline age\n{POINT}\ninclude when age >= 18\nvariant "v" {{{{\n{{}}\n}}}}'.format
    both, lifted = offered(stop("variant", lines("include when age < 50"), table), "include")
    assert risk(lines(both), table) == pytest.approx(10 / 40)
    assert risk(lines(f"include when age < 50\n{lifted}"), table) == pytest.approx(30 / 60)
    assert risk(lines("include when age >= 65"), table) == pytest.approx(20 / 40)


@pytest.mark.parametrize("test", ['given != "none"', 'given not in ("none")', 'not (given == "none")'])
@pytest.mark.parametrize("other", ["None", "nil"])
def test_the_hint_for_a_second_spelling_keeps_a_negation(test, other):
    table = pl.DataFrame({"given": ["statin"] * 40 + ["none"] * 30 + [other] * 10, "died": [1] * 10 + [0] * 70})
    lines = f"decide drug = {test}\noutcome died: binary"
    same, apart = offered(stop("unknown-level", lines, table), "")
    assert risk(lines.replace(test, same), table) == pytest.approx(10 / 40)
    assert risk(lines.replace(test, f"{test} {apart}"), table) == pytest.approx(10 / 50)


def test_unknown_is_no_answer_to_a_decision():
    table = pl.DataFrame({"given": ["statin"] * 40 + ["none"] * 30 + ["Unknown"] * 10, "died": [1] * 10 + [0] * 70})
    lines = 'decide drug = given != "none"\noutcome died: binary'
    (clause,) = offered(stop("unknown-level", lines, table), "and")
    assert risk(lines.replace('"none"', f'"none" {clause}'), table) == pytest.approx(10 / 40)


SURVIVAL = "decide drug\neach t in 1..3 {\nevent died when status == 1 and months <= t\n}"


def test_a_column_of_survival_times_ends_everyones_follow_up():
    table = arms(status=[(1, 20), (0, 30), (1, 20), (0, 10), (1, 10), (0, 10)], months=[(1, 50), (2, 30), (3, 20)])
    (line,) = offered(stop("open-follow-up", SURVIVAL, table), "censor")
    assert risk(SURVIVAL.replace("}", line + "\n}"), table) == pytest.approx(1 - 80 / 100 * 30 / 50 * 10 / 20)
    assert risk(SURVIVAL + "\nassume died complete", table) == pytest.approx(0.5)
    never_as_0 = table.with_columns(pl.col("months") * pl.col("status"))
    assert risk(SURVIVAL.replace("status == 1", "months > 0"), never_as_0) == pytest.approx(0.5)


def test_times_after_the_last_recorded_event():
    table = arms(status=[(1, 40), (0, 60)], months=[(1, 20), (2, 20), (9, 60)])
    assert offered(stop("silence", SURVIVAL, table), "a") == ["at 2", "assume died complete"]
    assert risk(SURVIVAL + "\nassume died complete", table) == pytest.approx(0.4)
    shorter = ltdsl.compile(SURVIVAL + END.replace("estimate treat", "estimate treat at 2"))
    assert shorter.run(table).estimates["estimate"][0] == pytest.approx(0.4)
    tapering = arms(status=[(1, 40), (0, 60)], months=[(1, 34), (2, 6), (9, 60)])
    assert risk(SURVIVAL, tapering) == pytest.approx(0.4)


def test_a_final_status_on_each_of_a_persons_rows():
    people = arms(status=[(1, 40), (0, 60)], months=[(1, 20), (2, 20), (2, 60)]).with_row_index("id")
    table = people.join(pl.DataFrame({"t": [1, 2]}), how="cross").filter(pl.col("t") <= pl.col("months"))
    lines = "data long by id, t\ndecide drug\neach t in 1..2 {\nevent died when status == 1\n}"
    (line,) = offered(stop("silence", lines, table), "event")
    by_first = ltdsl.compile(lines.replace("event died when status == 1", line) + END).run(table)
    assert by_first.estimates["estimate"].to_list() == pytest.approx([0.2, 0.4])


@pytest.mark.parametrize("code", [-999, 9999])
def test_a_code_for_missing_among_amounts(code):
    table = arms(score=[(10, 40), (20, 30), (30, 28), (code, 2)])
    (declared,) = offered(stop("wrong-value", "decide drug\noutcome score: continuous", table), "score")
    assert risk(f"decide drug\noutcome {declared}", table) == pytest.approx(table["score"].mean())
    lines = "decide drug\ncensor lost\noutcome score: continuous"
    assert risk(lines, table.with_columns(lost=pl.col("score") == code)) == pytest.approx((400 + 600 + 840) / 98)
    table = table.with_columns(died=pl.int_range(200) % 4 == 0)
    stop("wrong-value", f"baseline score\n{POINT}", table)
    assert risk(f"baseline score\n{POINT}", table.with_columns(pl.col("score").replace(30, code // 2))) > 0


def test_an_outcome_far_from_zero():
    table = arms(score=[(0.1, 40), (1.7, 30), (2.9, 30)]).with_columns(pl.col("score") + 1e10, x=pl.int_range(200) % 7)
    found = run("baseline x\ndecide drug\noutcome score: continuous\nset methods = tmle, ipw, sdr", table).estimates
    assert (found["estimate"] - 1e10).to_list() == pytest.approx([1.42] * 3, abs=0.02)


FAR = {
    "covariate": "decide drug\noutcome y: continuous\nregime no: drug = 0\nestimate treat vs no\n"
    "set targeting = covariate",
    "projection": "decide drug\noutcome y: continuous\nregime give(k in 0..1): drug = k\nmsm y ~ k over give\n"
    "set variance = influence",
    "trials": "data long by id, t\neach t in 1..2 {\ndecide drug\noutcome y: continuous\n}\ntrials at 1..2",
}


@pytest.mark.parametrize("kind", FAR)
def test_every_estimator_moves_with_an_outcome_far_from_zero(kind):
    row = pl.int_range(400)
    table = pl.select(id=row // 2, t=row % 2 + 1, x=row // 2 % 7, drug=row * row % 11 < 4, y=(row * 1.7).sin())
    spec = f"baseline x\n{FAR[kind]}" + (END.rstrip() + " after 1" if kind == "trials" else END)
    near, *far = (
        ltdsl.compile(spec).run(table.with_columns(pl.col("y") + shift)).estimates for shift in (0, 1e9, 3e10)
    )
    for found in far:
        assert (found["estimate"] % 1).to_list() == pytest.approx((near["estimate"] % 1).to_list(), abs=1e-3)
        assert found["se"].to_list() == pytest.approx(near["se"].to_list(), rel=1e-2)
