import os
from pathlib import Path

import click

from ltdsl.cli.common import force_option, table_path
from ltdsl.util.paths import parts_of


@click.command()
@click.argument("data", callback=lambda context, option, value: table_path(value, option, context))
@click.option("--id", metavar="COLUMN", help="The column that identifies a person, if it is not found.")
@click.option("--time", metavar="COLUMN", help="The column of times in long data, if it is not found.")
@click.option("--omop", is_flag=True, help="DATA is a folder of OMOP tables: draft a new-user study that runs.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="A new .ltm file.")
@force_option
def init(data: Path, id: str | None, time: str | None, omop: bool, output: Path | None, force: bool) -> None:
    """Draft a commented spec from a table's columns. You state the order of events: it is never guessed."""
    from ltdsl.data.read import open_frame
    from ltdsl.draft.omop import draft_omop
    from ltdsl.draft.spec import draft
    from ltdsl.util.saving import Output

    if omop and (id or time or not data.is_dir()):
        raise click.UsageError("--omop takes a folder of tables, and neither --id nor --time")
    path = (
        data if output is None or data.is_absolute() else Path(os.path.relpath(data.resolve(), output.resolve().parent))
    )
    text = draft_omop(data, path) if omop else draft(open_frame(data).lazy().collect(), path.as_posix(), id, time)
    if output is None:
        click.echo(text, nl=False)
        return
    Output(parts_of(data), force).save({output: lambda file: file.write(text.encode())})
    step = "name your own concepts and confounders" if omop else "state the order of events"
    click.echo(f"Wrote {output}. Now {step} in it, where it says TO DO.", err=True)
