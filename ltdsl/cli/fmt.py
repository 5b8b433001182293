from pathlib import Path

import click

from ltdsl.cli.common import FILE, echo_diagnostics
from ltdsl.diagnostics import DataError, SpecError
from ltdsl.syntax.files import read_text, with_plain_newlines
from ltdsl.syntax.layout import formatted


@click.command()
@click.argument("specs", nargs=-1, required=True, type=FILE)
@click.option("--check", is_flag=True, help="Change nothing, and fail if a spec would change.")
def fmt(specs: tuple[Path, ...], check: bool) -> None:
    """Tidy the spaces and blank lines of specs, in place. Comments and line breaks stay."""
    failed = False
    for spec in specs:
        try:
            old = read_text(spec)
            new = formatted(with_plain_newlines(str(spec), old)).replace("\n", "\r\n" if "\r\n" in old else "\n")
            if new != old:
                if not check:
                    _rewrite(spec, new)
                click.echo(f"{'Would reformat' if check else 'Reformatted'} {spec}")
                failed |= check
        except (SpecError, DataError) as error:
            echo_diagnostics(error.diagnostics, err=True)
            failed = True
    if failed:
        raise click.exceptions.Exit(1)


def _rewrite(spec: Path, text: str) -> None:
    from ltdsl.util.saving import replacing

    with replacing(spec) as partial:
        partial.write_bytes(text.encode())
