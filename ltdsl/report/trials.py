"""The report's tables about nested trials."""

from ltdsl.diagnostics import literal
from ltdsl.report import wording
from ltdsl.report.cells import PageTables
from ltdsl.report.table import NO_NUMBER, NamedRow, TextTable, joined

_STAGES = {
    "followed": "Followed when a trial opens",
    "excluded": "Did not meet “{}”",
    "eligible": "Eligible",
    "too late": "In a trial that does not reach the last horizon",
    "analysed": "Analysed",
}


def flow(tables: PageTables) -> TextTable:
    rows = [
        [_STAGES[stage].format(name), NO_NUMBER if trials is None else tables.count(trials), tables.count(people)]
        for stage, name, trials, people in tables.shown["trial_flow"].rows()
        if people or stage != "too late"
    ]
    return TextTable(["", "Person-trials", "People"], rows, 1)


def entries(tables: PageTables) -> TextTable:
    def counts(row: NamedRow) -> NamedRow:
        events = {} if row["events"] is None else {f"Events, {row['regime']}": tables.count(row["events"])}
        return {f"Arm {row['regime']}" if row["regime"] else "Eligible": tables.count(row["people"])} | events

    rows = tables.shown["trials"].to_dicts()
    return joined(({"Subgroup": row["subgroup"], "Trial": literal(row["trial"])}, counts(row)) for row in rows)


def drift(tables: PageTables) -> TextTable:
    return joined(
        (
            {"Subgroup": row["subgroup"], "Estimate": wording.estimand_name(row), "Over": row["term"]},
            {
                tables.heading(row["measure"]): wording.with_interval(tables.study, row),
                "p": None if row["p_value"] is None else wording.p_value(row["p_value"]),
            },
        )
        for row in tables.shown.tables["drift"].to_dicts()
    )
