"""Blank comments and join continued lines, keeping every character's offset."""

import re
from itertools import pairwise

_PIECE = re.compile(r"""#[^\n]*|"[^"\n]*"|'[^'\n]*'|`[^`\n]*`|[()\[\]\n]""")
_ENDS_OPEN = re.compile(r"(?:[-+*/^~=<>:,]|(?<![\w.])(?:and|or|not|if|then|else))\Z")
_STARTS_OPEN = re.compile(
    r"\s*(?:[-+*/^~=<>!:,]"
    r"|(?:and|or|then|else|by|among|using|because|vs|over|for|dated|lasting|until|same_day|except|ignoring)(?![\w.]))"
)


def without_comments(text: str) -> str:
    return _PIECE.sub(lambda piece: " " * len(piece[0]) if piece[0][0] == "#" else piece[0], text)


def comments(text: str) -> dict[int, str]:
    """Each comment, by the index of its line."""
    pieces = ((number, piece) for number, line in enumerate(text.split("\n")) for piece in _PIECE.findall(line))
    return {number: piece.rstrip() for number, piece in pieces if piece[0] == "#"}


def join_lines(text: str) -> tuple[str, list[int]]:
    """The text with one statement a line, and the offsets of brackets that never close."""
    text = without_comments(text)
    opened: list[int] = []
    breaks: list[int] = []
    for piece in _PIECE.finditer(text):
        if piece[0] in ("(", "["):
            opened.append(piece.start())
        elif piece[0] in (")", "]") and opened:
            # Line breaks since the matching bracket end no statement.
            start = opened.pop()
            while breaks and breaks[-1] > start:
                breaks.pop()
        elif piece[0] == "\n":
            breaks.append(piece.start())

    statements: list[list[str]] = []
    continues = False
    for start, end in pairwise([-1, *breaks, len(text)]):
        line = text[start + 1 : end].replace("\n", " ")
        if statements and (continues or not line.strip() or _STARTS_OPEN.match(line)):
            statements[-1].append(line)
        else:
            statements.append([line])
        if line.strip():
            continues = bool(_ENDS_OPEN.search(line.rstrip()[-8:]))
    return "\n".join(" ".join(lines) for lines in statements), opened
