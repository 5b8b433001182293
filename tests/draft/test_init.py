import re

import polars as pl
import pytest
from click.testing import CliRunner

import ltdsl
from ltdsl.cli import main
from ltdsl.diagnostics import Source
from ltdsl.draft.spec import draft
from ltdsl.syntax import nodes as n
from ltdsl.syntax.layout import formatted
from ltdsl.syntax.parser import parse

LONG = pl.DataFrame(
    {
        "patient id": [1, 1, 1, 2, 2, 2],
        "month": [0, 6, 12] * 2,
        "treated": [0, 1, 1, 0, 0, 1],
        "died": [0, 0, 1, 0, 0, 0],
        "region": ["north"] * 3 + ["south"] * 3,
    }
)
WIDE = pl.DataFrame({name: [0, 1, 1] for name in ("A_1", "A_2", "CD4 at 1 y", "CD4 at 2 y", "A", "if", "Y")})


def statements(text):
    return [line for line in text.splitlines() if line.strip()[:1] not in ("#", "")]


def declarations(text):
    return re.findall(r"(?m)^ *#   (\S.*?) +# ", text)


def test_long_data():
    text = draft(LONG, "a.csv")
    assert statements(text) == ['data "a.csv" long by `patient id`, month', "each t in 0..12 step 6 {", "}"]
    assert declarations(text) == ["region: category", "died", "treated"]


@pytest.mark.parametrize("table", [LONG, WIDE, LONG.select(pl.all().name.prefix("a\nb "))])
def test_it_never_guesses_the_order_of_events(table):
    text = draft(table, "a.csv")
    assert {type(one) for one in parse(Source("", text)).statements} <= {n.Data, n.Each}
    assert not any(getattr(one, "statements", ()) for one in parse(Source("", text)).statements)
    assert formatted(Source("", text)) == text
    with pytest.raises(ltdsl.SpecError, match="no decision"):
        ltdsl.compile(text)


def test_the_order_of_the_columns_does_not_matter():
    assert draft(WIDE, "a.csv") == draft(WIDE.select(reversed(WIDE.columns)), "a.csv")


def test_the_listed_declarations_read_the_columns():
    text = draft(WIDE, "a.csv")
    *once, decision, covariate = declarations(text)
    assert once == ["A", "`if`", "Y"]
    filled = f"baseline `if`\neach t in 1, 2 {{\nmeasure {covariate}\ndecide {decision}\n}}\noutcome Y\n"
    assert ltdsl.compile(filled).features(WIDE).height == 6


def test_keys_can_be_named():
    table = LONG.rename({"patient id": "who", "month": "k"})
    assert statements(draft(table, "a.csv", "who", "k"))[0] == 'data "a.csv" long by who, k'
    with pytest.raises(ltdsl.DataError, match="did you mean `who`"):
        draft(table, "a.csv", "Who")


def test_the_output_finds_its_data_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs").mkdir()
    LONG.write_csv("a.csv", separator=";")
    spec, command = tmp_path / "specs/a.ltm", ["init", "a.csv", "-o", "specs/a.ltm"]
    assert CliRunner().invoke(main, command).exit_code == 0
    spec.write_text(spec.read_text().replace("\n}", "\ndecide treated\nevent died\n}"))
    assert CliRunner().invoke(main, command).exit_code == 1
    assert ltdsl.load(spec).features().height == 6
