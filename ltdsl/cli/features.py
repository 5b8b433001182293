from pathlib import Path

import click

from ltdsl.cli.common import chosen, data_option, echo_diagnostics, force_option, outcome_option, spec_argument
from ltdsl.data.input_files import Given
from ltdsl.study import features_and_notes, input_files, load


@click.command()
@spec_argument
@data_option
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .csv or .parquet file."
)
@outcome_option
@force_option
def features(spec: Path, data: Given, output: Path, outcome: str | None, force: bool) -> None:
    """Write the history features: a row for each eligible person and time at risk."""
    from ltdsl.data.write import as_csv
    from ltdsl.util.saving import Output, check_output, receipt_beside, unwritable

    study = load(spec)
    study = chosen(study, study.outcomes, outcome)
    inputs = input_files(study, data).paths
    check_output(output, inputs)
    if (kind := output.suffix.lower()) not in (".csv", ".parquet"):
        raise unwritable(f"the format of {output} is not known", "end its name with .csv or .parquet")
    table, notes = features_and_notes(study, data, {})
    echo_diagnostics((found for found in notes if found.severity == "warning"), err=True)
    write = as_csv(table).write_csv if kind == ".csv" else table.write_parquet
    Output(inputs, force, receipt_beside(output)).save({output: write})
    click.echo(f"Wrote {table.height:,} rows and {table.width:,} columns to {output}", err=True)
