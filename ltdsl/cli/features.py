from pathlib import Path

import click

from ltdsl.cli.common import data_option, echo_diagnostics, spec_argument
from ltdsl.data.input_files import Given
from ltdsl.study import load


@click.command()
@spec_argument
@data_option
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .csv or .parquet file."
)
def features(spec: Path, data: Given, output: Path) -> None:
    """Write the history features: a row for each eligible person and time at risk."""
    from ltdsl.data.write import write_table
    from ltdsl.util.saving import check_output

    study = load(spec)
    check_output(output, study._origin(data).paths)
    table, notes = study._features(data, {})
    echo_diagnostics((found for found in notes if found.severity == "warning"), err=True)
    write_table(table, output)
    click.echo(f"Wrote {table.height:,} rows and {table.width:,} columns to {output}", err=True)
