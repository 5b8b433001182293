import os
from pathlib import Path

import click

from ltdsl.cli.common import FILE, force_option


@click.command()
@click.argument("data", type=FILE)
@click.option("--id", metavar="COLUMN", help="The column that identifies a person, if it is not found.")
@click.option("--time", metavar="COLUMN", help="The column of times in long data, if it is not found.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="A new .ltm file.")
@force_option
def init(data: Path, id: str | None, time: str | None, output: Path | None, force: bool) -> None:
    """Draft a commented spec from a table's columns. You state the order of events: it is never guessed."""
    from ltdsl.data.read import open_frame
    from ltdsl.draft.spec import draft
    from ltdsl.util.saving import Output

    path = (
        data if output is None or data.is_absolute() else Path(os.path.relpath(data.resolve(), output.resolve().parent))
    )
    text = draft(open_frame(data).lazy().collect(), path.as_posix(), id, time)
    if output is None:
        click.echo(text, nl=False)
        return
    Output([data], force).save({output: lambda file: file.write(text.encode())})
    click.echo(f"Wrote {output}. Now state the order of events in it, where it says TO DO.", err=True)
