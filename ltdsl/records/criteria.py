"""Judge the `include` lines on days that are only tried as time zero."""

import polars as pl

from ltdsl.compiler.program import Named, Program
from ltdsl.compiler.values import leaves
from ltdsl.data.binding import Binding
from ltdsl.data.frame import Frame
from ltdsl.plan.expressions import Translator
from ltdsl.records.tables import Tables
from ltdsl.syntax import nodes as n


def _criteria(program: Program) -> list[Named]:
    """Those that hold for every outcome, so that all have one time zero."""
    lines = (line for line in program.statements if isinstance(line, n.Include))
    return [criterion for criterion, line in zip(program.eligibility, lines, strict=True) if not line.outcomes]


def read_by_criteria(program: Program) -> set[str]:
    """Columns of the person-time table, whether a criterion reads them itself or through a variable."""
    values = [criterion.value for criterion in _criteria(program)]
    for value in values:  # it grows with the variables' definitions
        definitions = (program.sources.definitions[cell.leaf.position] for cell in leaves(value, "cell"))
        values += [definition for definition in definitions if definition not in values]
    return {read.leaf.name for value in values for read in leaves(value, "read")}


def failing(tables: Tables, rows: pl.LazyFrame, eager: bool) -> pl.LazyFrame:
    """The first criterion that each row #fails. One that cannot be judged is not failed: the run then stops."""
    program, held = tables.program, rows.collect_schema()
    keys = [key.name for key in (program.layout.id, program.layout.time) if key]
    others = {*keys, *tables.carried, *tables.records.columns} - {*held}
    rows = rows.with_columns(pl.lit(None).alias(name) for name in others)
    labels = {name: own for name, own in tables.labels.items() if name in held}
    binding = Binding(program, Frame(rows, [*held, *others], tables.frames[None].name, eager, labels))

    translator, rows = Translator(binding), binding.frame.lazy()
    for value in translator.in_order((criterion.value for criterion in _criteria(program)), lambda _: False):
        made = binding.frame.plain(binding.names[value.leaf]) if value.op == "read" else translator.expression(value)
        rows = rows.with_columns(made.alias(translator.name(value)))
    names = pl.Enum(list({criterion.name: None for criterion in _criteria(program)}))
    failed = (pl.when(~translator.truth(test.value)).then(pl.lit(test.name, names)) for test in _criteria(program))
    return rows.select(pl.coalesce(failed).alias("#fails"))
