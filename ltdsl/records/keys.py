"""A dated table may be keyed by another of the people's columns than their id: by patient, say, among episodes."""

import polars as pl

from ltdsl.compiler.findings import spelled
from ltdsl.compiler.program import Program
from ltdsl.data.errors import refuse
from ltdsl.data.frame import Frame, column
from ltdsl.data.header import folded
from ltdsl.data.read import Table, open_frame
from ltdsl.syntax import nodes as n


def keyed_by_person(program: Program, source: n.TableLine, frame: Frame, people: Frame, given: Table) -> Frame:
    """With the people's own ids in its key. A cluster's records go to each of its members."""
    own, key = program.layout.id, source.id.name
    if not own or folded(key) == folded(own.name) or folded(key) not in map(folded, people.header):
        return frame
    both = open_frame(given, {own.name: "id", key: "id"})
    pairs = both.lazy().select(_as_text(both, key).alias("#key"), both.ids(own.name).alias("#own")).unique().collect()
    if pairs["#key"].equals(pairs["#own"].cast(pl.String).str.strip_suffix(".0")):
        return frame
    cluster = program.units.get("cluster")
    if not cluster or folded(cluster.name) != folded(key):
        message = f"`{source.name.name}` is keyed by `{key}`, which {people.name} also has, "
        message += f"though its rows are keyed by `{own.name}`"
        hint = f"if the two `{key}` are one id, add `cluster {spelled(key)}`, and each row gets its `{key}`'s records; "
        hint += f"if the records hold `{own.name}`, rename their column so"
        raise refuse("ambiguous-column", message, source.id.span, hint)
    rows = frame.lazy().with_columns(_as_text(frame, key).alias("#key"))
    rows = rows.join(pairs.sort("#own").lazy(), on="#key", how="left", maintain_order="left_right")
    joined = rows.with_columns(pl.col("#own").alias(key)).collect()
    keyed = Frame(joined.drop("#key", "#own"), frame.header, frame.name, True, frame.labels)
    keyed.keys = joined["#key"].filter(joined["#own"].is_null()).alias(key), pairs["#key"].unique()
    return keyed


def _as_text(frame: Frame, name: str) -> pl.Expr:
    text = column(name).cast(pl.String)
    return text.str.strip_suffix(".0") if frame.schema[name].is_float() else text
