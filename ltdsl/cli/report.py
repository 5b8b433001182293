from pathlib import Path
from typing import Any

import click

from ltdsl.cli.common import FILE, chosen, outcome_option
from ltdsl.cli.outputs import Outputs, echo_lint, output_options


@click.command()
@click.argument("saved", metavar="RESULT", type=FILE)
@outcome_option
@output_options
def report(saved: Path, outcome: str | None, **options: Any) -> None:
    """Print or report a result that `run --save` wrote. It needs neither the data nor the spec."""
    from ltdsl.result import Result, record_of

    outputs, result = Outputs(**options), Result.load(saved)
    result = chosen(result, result.outcomes, outcome)
    outputs.check([saved])
    echo_lint(record_of(result).findings["spec"])
    outputs.give(result)
