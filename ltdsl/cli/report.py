from pathlib import Path
from typing import Any

import click

from ltdsl.cli.common import FILE
from ltdsl.cli.outputs import Outputs, echo_lint, output_options


@click.command()
@click.argument("saved", metavar="RESULT", type=FILE)
@output_options
def report(saved: Path, **options: Any) -> None:
    """Print or report a result that `run --save` wrote. It needs neither the data nor the spec."""
    from ltdsl.result import Result, record_of

    outputs, result = Outputs(**options), Result.load(saved)
    outputs.check([saved])
    echo_lint(record_of(result).findings["spec"])
    outputs.give(result)
