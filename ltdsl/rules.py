"""What each diagnostic code means. The text is the manual's own page, docs/rules/CODE.md."""

from ltdsl.shipped import RULE_PAGES


def codes() -> list[str]:
    return sorted(path.stem for path in RULE_PAGES.glob("*.md"))


def page(code: str) -> str:
    """Markdown: a title, a summary, the reasons, then "Wrong" and "Right" examples."""
    return (RULE_PAGES / f"{code}.md").read_text(encoding="utf-8")


def summary(code: str) -> str:
    return " ".join(page(code).split("\n\n")[1].split())
