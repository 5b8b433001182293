"""What each diagnostic code means. The text is the manual's own page, docs/rules/CODE.md."""

from ltdsl.util.shipped import RULE_PAGES


def codes() -> list[str]:
    return sorted(path.stem for path in RULE_PAGES.glob("*.md"))


def page(code: str) -> str:
    """Markdown: a title, a summary, the reasons, then "Wrong" and "Right" examples."""
    return (RULE_PAGES / f"{code}.md").read_text(encoding="utf-8")


def summary(code: str) -> str:
    return " ".join(page(code).split("\n\n")[1].split())


def index() -> str:
    """docs/rules.md. Write it anew with `python -m ltdsl.lint.rules > docs/rules.md`."""
    rows = "".join(f"| [`{code}`](rules/{code}.md) | {summary(code)} |\n" for code in codes())
    return (
        "# Diagnostic codes\n\n"
        "Each page gives the reason, with a wrong and a right example. `ltdsl rule CODE` prints the same text.\n\n"
        f"| code | meaning |\n|---|---|\n{rows}"
    )


if __name__ == "__main__":
    print(index(), end="")
