"""Draft a new-user study on the tables of OMOP's Common Data Model. Versions 5.3 and 5.4 agree in all that it reads."""

import re
from pathlib import Path

import polars as pl

from ltdsl.data.dates import read_dates
from ltdsl.data.errors import refuse
from ltdsl.data.read import open_frame
from ltdsl.diagnostics import DataError, Source, listing
from ltdsl.syntax.layout import formatted

_NEEDED = ("person", "observation_period", "drug_exposure", "condition_occurrence")
_ENDING = r"(\.(csv|tsv|txt|parquet|pq|arrow|feather|sas7bdat|dta)(\.gz)?)?"
_CLAUSES = {
    "observation_period": ("observed", "observation_period_start_date until observation_period_end_date"),
    "drug_exposure": ("drugs", "drug_exposure_start_date until drug_exposure_end_date"),
    "condition_occurrence": ("conditions", "condition_start_date"),
    "procedure_occurrence": ("procedures", "procedure_date"),
    "measurement": ("measurements", "measurement_date"),
    "visit_occurrence": ("visits", "visit_start_date"),
    "death": ("deaths", "death_date"),
}
_DRAFT = """\
study "DRAFT: new users of two drugs, compared"

# A diagnosis on the day of a prescription is taken to come before it.
data {person} by person_id
{tables}

# TO DO: name your own concepts. These are only the two commonest drugs, and a common condition after them.
{descendants}codes target = {target}
codes comparator = {comparator}
codes outcome = {outcome}

clock every 3 months from first(drugs.drug_exposure_start_date where drugs.drug_concept_id in (target, comparator))

# TO DO: add the confounders, as in `diabetes = any(conditions.condition_concept_id in diabetes within 1 year)`.
baseline female = gender_concept_id == 8532
baseline age = years_since(date(year_of_birth, {birth}))

include "observed for a year" when covered(observed, throughout = 1 year)
include "starts only one of the drugs" when not tied(drugs.drug_concept_id in target)
include "no earlier outcome" when not any(conditions.condition_concept_id in outcome)

each t in 1..4 {{
    # The effect of starting. For that of staying on treatment, decide each drug at every time, and set both
    # in each regime: `decide treated = covered(drugs.drug_concept_id in target, gap = 30 days)`.
    decide treated = any(drugs.drug_concept_id in target) at 1
    censor left on end_of(observed)
{death}    event outcome on next(conditions.condition_start_date where conditions.condition_concept_id in outcome)
}}

regime target: treated = 1
regime comparator: treated = 0
estimate target vs comparator at 4
"""


def draft_omop(folder: Path, shown: Path) -> str:
    """`shown` is the folder as the spec should name it."""
    found = {table: name for table in ("person", *_CLAUSES, "concept_ancestor") if (name := _find(folder, table))}
    if lacking := [table for table in _NEEDED if table not in found]:
        hint = "each is a file or a folder with its table's name, such as person.parquet or PERSON.csv"
        raise refuse("no-data", f"{folder} has no table {listing(lacking)}", None, hint)
    if "death" in found and _read(folder / found["death"], "person_id").is_empty():
        del found["death"]

    def quoted(table: str) -> str:
        path = (shown / found[table]).as_posix()
        return f"'{path}'" if '"' in path else f'"{path}"'

    clauses = {
        table: f"{name} = {quoted(table)} by person_id dated {dates}"
        for table, (name, dates) in _CLAUSES.items()
        if table in found
    }
    clauses["drug_exposure"] += " lasting days_supply" * _has(folder / found["drug_exposure"], "days_supply")
    clauses |= {table: f"{clauses[table]} same_day before" for table in ("observation_period", "condition_occurrence")}
    clauses["drug_exposure"] += " same_day after"
    lines = [f"table {clause}" for clause in clauses.values()]
    if has_vocabulary := "concept_ancestor" in found:
        lines.append(f"vocabulary {quoted('concept_ancestor')}")
    birth = (
        f"coalesce({name}, {middle})" if _has(folder / found["person"], name) else str(middle)
        for name, middle in (("month_of_birth", 7), ("day_of_birth", 1))
    )
    target, comparator, outcome = _examples(folder / found["drug_exposure"], folder / found["condition_occurrence"])
    text = _DRAFT.format(
        person=quoted("person"),
        tables="\n".join(lines),
        descendants="# `descendants(1118084)` takes an ingredient with all its products.\n" * has_vocabulary,
        target=target,
        comparator=comparator,
        outcome=outcome,
        birth=", ".join(birth),
        death="competing death on first(deaths.death_date)\n" * ("death" in found),
    )
    return formatted(Source("the draft", text))


def _find(folder: Path, table: str) -> str | None:
    """A file or a folder, or a pattern for numbered files."""
    names = sorted(path.name for path in folder.iterdir())
    whole = [name for name in names if re.fullmatch(rf"(?i)(\w+\.)?{table}{_ENDING}", name)]
    numbered = (re.fullmatch(rf"(?i)({table}[-_.]?)(\d+)({_ENDING})", name) for name in names)
    choices = whole + list({f"{part[1]}{'?' * len(part[2])}{part[3]}": None for part in numbered if part})
    if len(patterns := {re.sub(r"\?+", "*", choice) for choice in choices}) > 1:
        message = f"{folder} holds the table `{table}` more than once: {listing(sorted(patterns))}"
        raise refuse("no-data", message, None, "move all but one to another folder")
    return choices[0] if len(choices) == 1 else next(iter(patterns), None)


def _has(path: Path, name: str) -> bool:
    return name in open_frame(path, ("person_id", name)).schema


def _read(path: Path, *names: str) -> pl.DataFrame:
    frame = open_frame(path, {name: "date" if name.endswith("date") else "id" for name in names})
    if lacking := [name for name in names if name not in frame.schema]:
        raise DataError(frame.lacks((lacking[0],), None))
    return frame.lazy().select(names).collect()


def _firsts(path: Path, concept: str, date: str) -> pl.DataFrame:
    """Each person's first day with each concept. Concept 0 stands for codes that could not be mapped."""
    people, concepts, dates = _read(path, "person_id", concept, date)
    columns = {"id": people.cast(pl.String).str.strip_suffix(".0"), "day": read_dates(dates).cast(pl.Date)}
    rows = pl.DataFrame(columns | {"concept": concepts.cast(pl.Int64, strict=False)}).drop_nulls()
    return rows.filter(pl.col("concept") != 0).group_by("id", "concept").min()


def _examples(drug_file: Path, condition_file: Path) -> list[int]:
    """Two drugs and a condition, only so that the draft runs. Where the data have too few, 0 stands in."""

    def commonest(rows: pl.DataFrame, count: int) -> list[int]:
        tally = rows["concept"].value_counts().sort("count", "concept", descending=[True, False])
        return [*tally["concept"], 0, 0][:count]

    drugs = _firsts(drug_file, "drug_concept_id", "drug_exposure_start_date")
    both = commonest(drugs, 2)
    starts = drugs.filter(pl.col("concept").is_in(both)).group_by("id").agg(start=pl.min("day"))
    conditions = _firsts(condition_file, "condition_concept_id", "condition_start_date").join(starts, "id")
    return both + commonest(conditions.filter((pl.col("day") - pl.col("start")).dt.total_days().is_between(1, 365)), 1)
