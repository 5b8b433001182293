from pathlib import Path

import click

from ltdsl.cli.common import spec_argument
from ltdsl.study import load


@click.command()
@spec_argument
def explain(spec: Path) -> None:
    """Show the timeline, each fit's history and terms, and the Polars plan."""
    click.echo(load(spec).explain())
