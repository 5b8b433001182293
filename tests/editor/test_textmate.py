"""The TextMate grammar, run by an editor's own engine on Oniguruma."""

import json
import re
from pathlib import Path

import pytest
from babi.highlight import Grammars, highlight_line

from ltdsl.syntax.table import parser
from ltdsl.syntax.tokens import keyword, tokens

ROOT = Path(__file__).parents[2]
GRAMMAR = (ROOT / "grammar/ltm.tmLanguage.json").read_text()


@pytest.fixture(scope="module")
def scopes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grammars")
    (folder / "source.ltm.json").write_text(GRAMMAR)
    compiler = Grammars(str(folder)).compiler_for_scope("source.ltm")

    def of_each_character(text):
        found = []
        for line in text.splitlines(keepends=True):
            for region in highlight_line(compiler, compiler.root_state, line, True)[1]:
                found += [region.scope[-1]] * (region.end - region.start)
        return found

    return of_each_character


def test_every_keyword_of_the_language_is_in_it():
    keywords = {keyword(terminal.name) for terminal in parser().terminals} - {None}
    assert keywords <= set(re.findall(r"\w+", str(json.loads(GRAMMAR)["patterns"])))


def test_it_agrees_with_the_parser_on_the_shipped_specs(scopes):
    wanted = {"NUMBER": "constant.numeric", "TEXT": "string", "TIME_UNIT": "keyword", "NAME": ("var", "ent", "sup")}
    for path in [*ROOT.glob("specs/*.ltm"), *ROOT.glob("tests/cases/*/study.ltm")]:
        text = path.read_text(encoding="utf-8")
        found = scopes(text)
        for token in tokens(text):
            starts = ("keyword", "storage") if keyword(token.type) else wanted.get(token.type, "")
            assert all(scope.startswith(starts) for scope in found[token.start_pos : token.end_pos]), (path, token)


def test_a_keyword_is_a_name_elsewhere_and_quotes_hold_no_comment(scopes):
    text = 'event event when x[..t] == "#" within 2 years # note\n'
    found = scopes(text)
    assert [found[text.rindex(word)] for word in ("event", "t]", '#"', "years", "note")] == [
        "variable.other.ltm",
        "variable.language.ltm",
        "string.quoted.double.ltm",
        "keyword.other.unit.ltm",
        "comment.line.number-sign.ltm",
    ]
