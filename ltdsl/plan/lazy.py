"""The lazy plan of history features: one row for each eligible person and time at risk."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

import polars as pl

from ltdsl.compiler.timeline import EXITS
from ltdsl.compiler.values import Value
from ltdsl.data.binding import Binding
from ltdsl.data.frame import column
from ltdsl.data.types import time_type
from ltdsl.diagnostics import Diagnostic, SpecError
from ltdsl.plan.expressions import STORED, Translator
from ltdsl.plan.features import Feature, features_by_time
from ltdsl.plan.tables import PERSON, by_person

_AT_RISK, _EXIT = "#at risk", "#exit"
_KEEP_WHOLE = ("+", "-", "negate", "abs", "min", "max", "sum", "lowest", "highest", "first", "last", "carry", "if")


def lazy_plan(binding: Binding) -> pl.LazyFrame:
    """It is right only for data that pass the cohort's checks."""
    program, translator = binding.program, Translator(binding)
    timeline, values = program.timeline, program.values
    if timeline.openings:
        hint = "remove the `trials` line, and what reads `trial` or `elapsed`, to see the history features"
        raise SpecError(Diagnostic("trials", "nested trials have no table of features", program.layout.span, hint))
    rows = features_by_time(program)
    exits = {node.position: values.cell(node) for node in timeline.where(*EXITS)}
    opens = [bisect_left(timeline.nodes, now, key=lambda node: node.index) for now in range(len(rows))]
    eligible = values.fold("all", [criterion.value for criterion in program.eligibility])

    people = _with_values(translator, [eligible, *exits.values(), *(f.value for row in rows for f in row.values())])
    people = people.filter(translator.operand(eligible).cast(pl.Boolean)) if program.eligibility else people
    leaves = (pl.when(translator.truth(flag)).then(position) for position, flag in exits.items())
    people = people.with_columns(pl.min_horizontal(*leaves, len(timeline.nodes)).alias(_EXIT))

    person = binding.id or _unused("row", rows[0])
    time = binding.time or _unused(timeline.clock, rows[0])
    times = pl.Series(timeline.times[: len(rows)]).cast(time_type(timeline.times))
    by_time = {
        time: [pl.lit(at, times.dtype) for at in times],
        _AT_RISK: [pl.col(_EXIT) >= position for position in opens],
    }
    for name, dtype in _types(translator, rows).items():
        if name not in (person, time):
            by_time[name] = [
                _shown(translator, row[name], position, dtype) if name in row else pl.lit(None, dtype)
                for row, position in zip(rows, opens, strict=True)
            ]
    # Each person's values become an array over the times, and then a row for each.
    arrays = (pl.concat_arr(cells).alias(name) for name, cells in by_time.items())
    plan = people.sort(PERSON).select(column(PERSON).alias(person), *arrays).explode(pl.selectors.by_name(*by_time))
    plan = plan.filter(_AT_RISK).drop(_AT_RISK)
    return plan if timeline.has_block else plan.drop(pl.selectors.by_name(time))


def checked_first(plan: pl.LazyFrame, check: Callable[[], object]) -> pl.LazyFrame:
    """The plan, after a source without rows that calls `check` whenever the plan is computed."""
    schema = plan.collect_schema()

    def no_rows() -> pl.DataFrame:
        check()
        return pl.DataFrame(schema=schema)

    return pl.concat([pl.defer(no_rows, schema=schema), plan], parallel=False)


def _unused(name: str, taken: dict[str, Feature]) -> str:
    return _unused(name + "_", taken) if name in taken else name


def _types(translator: Translator, rows: list[dict[str, Feature]]) -> dict[str, type[pl.DataType]]:
    """Each column's type over all times. Counts, conditions and the table's own integers stay whole."""

    @cache
    def is_whole(value: Value) -> bool:
        if value.op == "cell":
            return is_whole(translator.body(value))
        if value.op == "read":
            dtype = translator.binding.frame.schema[translator.binding.names[value.leaf]]
            return dtype.is_integer() or not dtype.is_numeric()
        if not value.operands:
            return not isinstance(value.leaf, float) or (value.leaf.is_integer() and abs(value.leaf) < 2**31)
        return translator.is_boolean(value) or (
            value.op in _KEEP_WHOLE and all(map(is_whole, value.operands[value.op == "if" :]))
        )

    columns: dict[str, list[Value]] = defaultdict(list)
    for name, feature in (entry for row in rows for entry in row.items()):
        columns[name].append(feature.value)
    return {
        name: pl.String if any(map(translator.is_text, held)) else pl.Int64 if all(map(is_whole, held)) else pl.Float64
        for name, held in columns.items()
    }


def _shown(translator: Translator, feature: Feature, opens: int, dtype: type[pl.DataType]) -> pl.Expr:
    """`opens` is the position of its time's first node."""
    expression = translator.operand(feature.value).cast(dtype)
    if feature.flagged and feature.value.inputs:
        expression = expression.fill_null("(missing)" if dtype == pl.String else 0)
    known = feature.value.inputs.bit_length() - 1
    if any(node.role in EXITS for node in translator.program.timeline.nodes[opens : max(known, 0)]):
        expression = pl.when(pl.col(_EXIT) >= known).then(expression)  # what stands after an exit is ignored
    return expression


def _with_values(translator: Translator, wanted: Iterable[Value]) -> pl.LazyFrame:
    """One row a person, with the columns that these values' expressions read."""
    stored = [
        part
        for value in dict.fromkeys(wanted)
        for part in ([value] if value.op in STORED or value.is_materialised else translator.needs(value))
    ]
    depth: dict[Value, int] = {}
    layers: dict[int, list[Value]] = defaultdict(list)
    for value in translator.in_order(stored, lambda _: False):
        needs = [depth[needed] for needed in translator.needs(value)]
        depth[value] = 0 if value.op in ("read", "present") else 1 + max(needs, default=0)
        layers[depth[value]].append(value)
    people = by_person(translator, layers.pop(0, []))
    for _, layer in sorted(layers.items()):
        people = people.with_columns(translator.expression(value).alias(translator.name(value)) for value in layer)
    return people
