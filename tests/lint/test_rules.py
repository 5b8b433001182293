"""The six rules fire where they should, and stay quiet on near misses."""

import pytest

from tests.reference.shipped import TIMELINE, lint

LATEST = "baseline + cd4 + viral_load + art[t-1] + side_effect[t-1]"
OLDER = "assume art ignores cd4[..t-1], viral_load[..t-1], art[..t-2], side_effect[..t-2]\n"
FINDINGS = {
    "": [],
    "model art ~ history": [],
    f"model art ~ {LATEST}": ["reduced-history"],
    f"{OLDER}model art ~ {LATEST}": [],
    f"{OLDER}model art ~ {LATEST} - viral_load": ["omitted-covariate"],
    f"{OLDER}model art ~ {LATEST} - art[t-1]": ["omitted-covariate"],
    f"{OLDER}model art ~ {LATEST} - art[t-1] by art[t-1]": [],
    f"{OLDER}model art ~ {LATEST} - art[t-1]\nknown art = 1 when art[t-1]": [],
    f'{OLDER}model art ~ {LATEST} - viral_load\nassume art ignores viral_load because "not seen"': [],
    f"{OLDER}model art ~ {LATEST} - cd4 + ns(log(cd4), 3)": [],
    f"{OLDER}model art ~ {LATEST} - cd4 + cd4[t-1]": ["stale-covariate"],
    f"{OLDER}model art ~ {LATEST} - cd4 + mean(cd4[..t-1])": ["stale-covariate"],
    f"{OLDER}model art ~ {LATEST} - art[t-1] + art[t-2]": ["stale-covariate"],
    "model dropout ~ history - side_effect": ["stale-covariate"],
    f"{OLDER}model art ~ {LATEST} - side_effect[t-1] + side_effect": ["reduced-history", "look-ahead"],
    "model art ~ history - cd4[..t] + min(cd4[..t])": ["reduced-history"],
    "model death ~ history - cd4[..t]": ["omitted-confounder"],
    "model death ~ history - cd4[..t]\nassume death ignores cd4": [],
    "model death ~ baseline + min(cd4[..t]) + viral_load + art + side_effect": [],
    "model death ~ history - art": ["ignored-decision"],
    "model death ~ history - art + sum(art[..t])": [],
    "model death ~ history - art + art:cd4": [],
    "model death after art at 2 ~ history - art": ["ignored-decision"],
    "model art ~ history + side_effect": ["look-ahead"],
}


@pytest.mark.parametrize("lines", FINDINGS)
def test_findings(lines):
    assert [found.code for found in lint(lines)] == FINDINGS[lines]


# Each line looks ahead with the first text in its gap, and does not with the second. The verdicts are model-labelled.
PAIRS = [
    ("model art ~ {}", "dropout", "dropout[t-1]"),
    ("model dropout ~ {}", "death", "side_effect"),
    ("model death ~ art + {}", "cd4[t+1]", "side_effect"),
    ("model death ~ art + {}", "cd4[2]", "cd4[1]"),
    ("model death after art at 1 ~ art + {}", "side_effect", "cd4"),
    ("model art ~ {}", "cd4[1..]", "cd4[1..t]"),
    ("model art ~ {}", "first(side_effect[..t])", "first(side_effect[..t-1])"),
    ("model art ~ {}", "count(cd4[t..t+1])", "count(cd4[t-1..t])"),
    ("model art ~ coalesce({}, 0)", "since(art)", "since(art[t-1])"),
    ("model art ~ coalesce(cd4, {})", "side_effect", "viral_load"),
    ("model art ~ I(if cd4 > 0 then 1 else {})", "side_effect", "age"),
    ("model art ~ I(if {} then cd4[2] else cd4)", "t >= 1", "t >= 2"),
    ("model art ~ I({} and cd4[3] > 0)", "t > 1", "t > 2"),
    ("model art ~ sum(cd4[..t] * {})", "side_effect", "viral_load"),
    ("model art ~ factor({})", "side_effect", "sex"),
    ("model art ~ (age + {})^2", "side_effect", "cd4"),
    ("model art pooled ~ cd4 by {}", "art", "art[t-1]"),
    ("group late = cd4, side_effect\nmodel art ~ {}", "late", "late[t-1]"),
    ("feature a = side_effect\nfeature b = max(a[..t])\nmodel art ~ {}", "b", "b[t-1]"),
    ("feature next = cd4[t+1]\nmodel art ~ {}", "next", "next[t-1]"),
    ("known art = {} when cd4 < 0", "side_effect", "art[t-1]"),
    ("known art = 1 when {}", "any(art[..t])", "any(art[..t-1])"),
    ("regime r(k in {}): art = if t > k then cd4[3] < 200 else 0", "1, 2", "2, 3"),
    ("regime r: art = {} in (0, 1)", "art", "art[t-1]"),
    ("include when {} == 0", "dropout", "missing(cd4)"),
    ("include when {} > 0", "cd4[2]", "cd4[1]"),
    ("estimate never by {}", "art", "cd4 < 200"),
    ("estimate never by {}", "side_effect[1]", "sex"),
    ("feature w = {}\nweight w", "mean(cd4[1..3])", "cd4[1]"),
    ("cluster {}", "side_effect", "clinic"),
    ('variant "v" {{ model art ~ {} }}', "side_effect", "cd4"),
]


@pytest.mark.parametrize(("template", "leak", "legal"), PAIRS)
def test_look_ahead_pairs(template, leak, legal):
    def errors(text):
        return [(found.code, found.span.line) for found in lint(template.format(text)) if found.severity == "error"]

    assert errors(leak) == [("look-ahead", 13 + template.count("\n"))]
    assert errors(legal) == []


@pytest.mark.parametrize(
    ("old", "leak", "legal"),
    [
        ("measure cd4,", "measure high = raw > 1, cd4,", "measure high = other > 1, cd4,"),
        ("decide  art", "decide art = raw > 0", "decide art = side_effect[t-1] == 0 or t == 1"),
        ("decide  art", "decide art = cd4[t+1] > 0", "decide art = cd4[t] > 0"),
    ],
)
def test_look_ahead_in_definitions(old, leak, legal):
    timeline = TIMELINE.replace("event   death", "event death when raw == 2")
    assert {found.code for found in lint("", timeline.replace(old, leak))} == {"look-ahead"}
    assert lint("", timeline.replace(old, legal)) == []


def test_a_look_ahead_shows_its_reference_declaration_chain_and_remedy():
    (found,) = lint("feature a = side_effect\nfeature b = 2 * a\nmodel art ~ history + b")
    assert (found.span.text, found.span.line, found.span.column) == ("b", 15, 23)
    assert found.chain == ("b", "a", "side_effect")
    assert {5, 6} <= {label.span.line for label in found.related}
    assert "side_effect[t-1]" in found.hint
    assert "t = 1..3" in found.label


def test_one_run_reports_every_independent_mistake():
    found = lint("feature f = lg(cd5)\nregime r: art = side_effect and cd44 < 3\nmodel art ~ cd4[7]\nestimate nevr")
    assert [(one.code, one.span.text, one.fix) for one in found] == [
        ("unknown-name", "lg", "log"),
        ("unknown-name", "cd5", "cd4"),
        ("look-ahead", "side_effect", "side_effect[t-1]"),
        ("unknown-name", "cd44", "cd4"),
        ("grid", "7", None),
        ("unknown-name", "nevr", "never"),
    ]
