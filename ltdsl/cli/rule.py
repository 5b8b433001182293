import re
from textwrap import indent

import click

from ltdsl.diagnostics import did_you_mean
from ltdsl.lint import rules


@click.command()
@click.argument("code", required=False)
def rule(code: str | None) -> None:
    """Explain a diagnostic's code, with a wrong and a right example.

    Without a code, list them all.
    """
    known = rules.codes()
    if code is None:
        width = max(map(len, known))
        click.echo("\n".join(f"{name:{width}}  {rules.summary(name)}" for name in known))
    elif code in known:
        click.echo(_for_terminal(rules.page(code)))
    else:
        hint = did_you_mean(code, known, "`ltdsl rule` lists them")
        raise click.UsageError(f"there is no code `{code}`; {hint}")


def _for_terminal(markdown: str) -> str:
    text = re.sub(r"(?ms)^```.*?\n(.*?)\n```$", lambda fence: indent(fence[1], "    "), markdown)
    return re.sub(r"(?m)^#+ (.*)", lambda heading: click.style(heading[1], bold=True), text).rstrip()
