"""A spec's tokens as the parser reads them: whether a word is a keyword depends on where it stands."""

from lark import Token

from ltdsl.syntax.lines import join_lines
from ltdsl.syntax.table import parser

NAMES = ("NAME", "QUOTED_NAME")


def tokens(text: str) -> list[Token]:
    """`_NEWLINE` ends a statement. Raises lark.UnexpectedInput where the text cannot begin a spec."""
    return list(parser().parse_interactive(join_lines(text)[0]).iter_parse())


def start_of(token: Token) -> int:
    return token.start_pos or 0


def keyword(terminal: str) -> str | None:
    """The word that a terminal of the grammar stands for, if it is a keyword."""
    pattern = "" if terminal == "$END" else parser().get_terminal(terminal).pattern.value
    word = pattern.removesuffix(r"(?![\w.])")
    return word if word != pattern and word.isidentifier() else None
