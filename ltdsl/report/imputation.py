"""The report's tables of what was imputed, and of what the gaps cost."""

from polars import col

from ltdsl.report import wording
from ltdsl.report.cells import PageTables
from ltdsl.report.table import NO_NUMBER, NamedRow, TextTable, joined
from ltdsl.results.disclosure import SMALL
from ltdsl.results.record import EVERYONE, METHODS


def compared(tables: PageTables) -> TextTable:
    def described(row: NamedRow) -> str:
        if row["count"] is not None and row["count"] != SMALL and row["values"]:
            return f"{min(row['count'] / row['values'], 1):.1%}"
        if row["mean"] is None:
            return NO_NUMBER
        scale = row | {"measure": "", "estimate": row["mean"], "se": (row["sd"] or 0) / 10}
        return "{} ({})".format(*wording.numbers(tables.study, scale, "mean", "sd"))

    rows, indented = [], set[int]()
    for (variable,), own in tables.shown.tables["imputed"].group_by("variable", maintain_order=True):
        recorded, imputed = (own.filter(source=source) for source in ("recorded", "imputed"))
        known, gaps = (side.select(col("values").max()).item() for side in (recorded, imputed))
        missing = f"{gaps:,} ({gaps / (gaps + known):.1%})" if known and gaps else NO_NUMBER
        head = [str(variable), missing, tables.count(imputed["people"][0])]
        rows += [[*head, "", ""]] * (own["level"].count() > 0)
        for pair in zip(recorded.to_dicts(), imputed.to_dicts(), strict=True):
            indented |= set() if pair[0]["level"] is None else {len(rows)}
            rows.append([*(head if pair[0]["level"] is None else [pair[0]["level"], "", ""]), *map(described, pair)])
    header = ["Variable", "Values missing", "People with a gap", "Recorded", "Imputed"]
    return TextTable(header, rows, 1, indented=frozenset(indented))


def information(tables: PageTables) -> TextTable:
    """At the last time: of the comparisons and an MSM's terms, or else of the means."""
    study, table = tables.study, tables.shown["missing_information"]
    table = table.filter(col("time").eq_missing(col("time").max().over("subgroup", "measure", "regime", "reference")))
    chief = table.filter(col("measure").is_in(["difference", "coefficient"]), col("term").ne_missing("(Intercept)"))
    table = chief if len(chief) else table.filter(measure="mean")

    def cells(row: NamedRow) -> tuple[NamedRow, NamedRow]:
        labels = {
            "Subgroup": row["subgroup"] or (EVERYONE if any(study.subgroups) else None),
            "Estimate": wording.estimand_name(row),
            "Method": METHODS[row["method"]] if table["method"].n_unique() > 1 else None,
            wording.capital(study.by): study.when(row["time"]),
        }
        if row["lost"] is None:
            return labels, {"Information lost": NO_NUMBER}
        share = (row["lost"] / (1 + (study.imputations or 0))) ** 0.5
        return labels, {"Information lost": f"{row['lost']:.0%}", "Simulation error, in SEs": f"{share:.2f}"}

    return joined(map(cells, table.iter_rows(named=True)))
