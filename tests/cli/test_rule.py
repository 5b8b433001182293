from click.testing import CliRunner

from ltdsl.cli import main
from ltdsl.lint import rules


def rule(*arguments):
    return CliRunner().invoke(main, ["rule", *arguments])


def test_a_code_is_explained_without_markdown_fences():
    text = rule("look-ahead").stdout
    assert text.index("Wrong") < text.index("    model art ~") < text.index("Right")
    assert "```" not in text


def test_the_codes_are_listed_and_a_slip_gets_a_suggestion():
    assert [line.split()[0] for line in rule().stdout.splitlines()] == rules.codes()
    result = rule("lookahead")
    assert result.exit_code == 2
    assert "did you mean `look-ahead`?" in result.stderr
