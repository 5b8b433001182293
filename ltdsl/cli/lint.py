from pathlib import Path

import click

from ltdsl.cli.common import FILE, echo_diagnostics
from ltdsl.diagnostics import Diagnostic, SpecError, counted
from ltdsl.lint.check import check
from ltdsl.lint.github import as_annotation
from ltdsl.syntax.files import read_source


@click.command()
@click.argument("specs", nargs=-1, required=True, type=FILE)
@click.option("--format", "form", type=click.Choice(["text", "json", "github"]), default="text", show_default=True)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def lint(specs: tuple[Path, ...], form: str, strict: bool) -> None:
    """Check specs for look-ahead and other mistakes. Needs no data."""
    found: list[Diagnostic] = []
    for spec in specs:
        try:
            found += check(read_source(spec)).diagnostics
        except SpecError as error:
            found += error.diagnostics
    counts = {kind: sum(diagnostic.severity == kind for diagnostic in found) for kind in ("error", "warning", "note")}
    if form == "json":
        import json

        click.echo(json.dumps([diagnostic.as_json() for diagnostic in found], indent=2))
    elif form == "github":
        click.echo("".join(f"{as_annotation(diagnostic)}\n" for diagnostic in found), nl=False)
    else:
        echo_diagnostics(found, err=False)
        tally = ", ".join(counted(count, kind, f"{kind}s") for kind, count in counts.items() if count)
        click.echo(tally if counts["error"] else f"Nothing looks ahead{f': {tally}' * bool(tally)}.")
    if counts["error"] or (strict and counts["warning"]):
        raise click.exceptions.Exit(1)
