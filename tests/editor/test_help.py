"""Completion, hover, definitions and fixes. `‸` is the cursor."""

import pytest

from ltdsl.diagnostics import Source
from ltdsl.editor.completion import completions
from ltdsl.editor.fixes import fixes
from ltdsl.editor.names import declaration_at, description
from ltdsl.lint.check import check

STUDY = """baseline age
each t in 1..4 {
    measure cd4, `viral load`
    decide  art
    measure rash
    censor  lost
    event   death
}
feature ever_rash = any(rash[..t])
group labs = cd4, `viral load`
group signs = cd4, rash
regime always: art = 1
"""
NOW = {"age", "cd4", "`viral load`"}
EARLIER = {"cd4[t-1]", "`viral load`[t-1]", "art[t-1]", "rash[t-1]", "ever_rash[t-1]"}
LATER = {"art", "rash", "ever_rash"}


def offered(text, *kinds):
    _, offers = completions(text.replace("‸", ""), text.index("‸"))
    return {offer.text for offer in offers if offer.kind in kinds}


@pytest.mark.parametrize(
    ("statement", "variables"),
    [
        ("model art ~ ‸", NOW | EARLIER | {"labs"}),
        ("model art ~ age + ra‸sh\nestimate always", NOW | EARLIER | {"labs"}),
        ("model art ~ age +\n  # labs\n  ‸", NOW | EARLIER | {"labs"}),
        ("model art ~ `vir‸", NOW | EARLIER | {"labs"}),
        ("model art ~ age\nmodel art ~ ‸", NOW | EARLIER | {"labs"}),
        ("model art ~ ns(\n‸", NOW | EARLIER),
        ("model art ~ age by ‸", NOW | EARLIER),
        ("model lost ~ ‸", NOW | EARLIER | LATER | {"labs", "signs"}),
        ("model death ~ ‸", NOW | EARLIER | LATER | {"labs", "signs"}),
        ('variant "v" { model art ~ ‸ }', NOW | EARLIER | {"labs"}),
        ("regime low(x in 1, 2): art = ‸", NOW | EARLIER),
        ("known art = ‸", NOW | EARLIER),
        ("known art = 1 when ‸", NOW | EARLIER),
        ("assume art ignores ‸", NOW | EARLIER),
        ("include when ‸", NOW),
        ("estimate always by ‸", NOW),
        ("model ‸", {"art", "lost", "death"}),
        ("regime never: ‸", {"art"}),
        ("model art ~ age  # ‸", set()),
    ],
)
def test_only_what_is_known_there_is_offered(statement, variables):
    assert offered(STUDY + statement, "Variable") == variables


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("model art ~ rash[‸]", {"t-1", "..t-1"}),
        ("model art ~ cd4[..‸", {"t", "t-1"}),
        ("estimate always vs ‸", {"always"}),
        ("set past = ‸", {"observed", "regime"}),
        ("regime low(x in 1, 2): art = ‸", {"x", "natural", "t"}),
    ],
)
def test_words(statement, words):
    assert offered(STUDY + statement, "Value") == words


def test_an_unfinished_line_does_not_swallow_the_next():
    assert offered(STUDY.replace("each", "include when 18 < ‸\neach"), "Variable") == NOW


def test_windows_are_offered_within_a_summary():
    windows = {text for text in offered(STUDY + "model art ~ sum(‸", "Variable") if text.startswith(("art[.", "cd4[."))}
    assert windows == {"art[..t-1]", "cd4[..t]", "cd4[..t-1]"}


def test_the_block_takes_only_timeline_lines():
    assert offered("each t in 1..2 {\n    measure x{1..3}\n    de‸\n}", "Keyword") == {
        *("measure", "decide", "censor", "competing", "event", "outcome")
    }
    assert "model" in offered(STUDY + "‸", "Keyword")


def declared(text):
    source = Source("study.ltm", text.replace("‸", ""))
    _, name, statement = declaration_at(source, text.index("‸"))
    return name.span.line, description(check(source).program, name, statement)


@pytest.mark.parametrize(
    ("statement", "line"),
    [
        ("model art ~ ‸ever_rash[t-1]", 9),
        ("model art ~ labs‸", 10),
        ("model art ~ cd4[‸t-1]", 2),
        ("regime art: art = 1\nestimate ‸art", 13),
        ("regime art: ‸art = 1", 4),
        ("regime a(x in 1, 2): art = x\nregime b(x in 1, 2): art = ‸x", 14),
    ],
)
def test_definitions(statement, line):
    assert declared(STUDY + statement)[0] == line


def test_hover_says_what_each_decision_can_know():
    _, text = declared(STUDY + "model lost ~ ‸ever_rash")
    assert "At `decide art`, the latest known value is `` ever_rash[t-1] ``" in text
    assert "At `censor lost`, the latest known value is `` ever_rash[t] ``" in text
    assert "not yet known" in declared(STUDY + "feature ‸nadir = min(cd4[..])")[1].splitlines()[-2]
    assert "not yet known" in declared("decide a\nmeasure ‸x\noutcome y")[1]


@pytest.mark.parametrize(
    ("statement", "code", "count"),
    [
        ("model art ~ history + rash", "look-ahead", 1),
        ("model art ~ history + cd5", "unknown-name", 1),
        ("include when age>1&&age<9", "syntax", 1),
        ("include when age ≥ 18", "syntax", 1),
        ("model art ~ age * (labs[..t-1] + cd4 + art[..t-1] + rash[..t-1])  # note", "stale-covariate", 2),
        ("model art ~ labs[..t] + art[..t-1] + rash[..t-1]", "omitted-covariate", 1),
        ("model art ~ age + labs[..t] + art[t-1] + rash[t-1]", "reduced-history", 1),
    ],
)
def test_each_fix_removes_its_diagnostic(statement, code, count):
    text = STUDY + statement
    (found,) = [found for found in check(Source("study.ltm", text)).diagnostics if found.code == code]
    edits = list(fixes(found))
    assert len(edits) == count
    for edit in edits:
        after = check(Source("study.ltm", text[: edit.span.start] + edit.text + text[edit.span.end :])).diagnostics
        assert [one for one in after if one.code == code or one.severity == "error"] == []
