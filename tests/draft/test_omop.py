"""The draft for OMOP's tables runs, and its cohort is the one that plain queries give."""

import re

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from polars import col

import ltdsl
from ltdsl.cli import main

N = 600


def cdm():
    """Days are counted from each person's first prescription."""
    rng = np.random.default_rng(0)
    people = pl.DataFrame(
        {
            "person_id": range(N),
            "zero": rng.integers(15_000, 16_000, N),
            "drug": rng.choice([11, 12, 20], N, p=[0.45, 0.15, 0.4]),
            "both": rng.random(N) < 0.05,
            "start": rng.integers(-2_000, 50, N),
            "end": rng.integers(60, 1_500, N),
            "ill": rng.integers(-100, 1_200, N),
            "dies": rng.random(N) < 0.3,
        }
    )
    person = col("person_id")

    def day(offset):
        return (col("zero") + offset).cast(pl.Date)

    drugs = people.select(
        person,
        drug_concept_id="drug",
        drug_exposure_start_date=day(0),
        drug_exposure_end_date=pl.when(person % 2 == 0).then(day(59)),
        days_supply=pl.when(person % 2 == 1).then(60),
    )
    others = drugs.filter(people["both"]).with_columns(col("drug_concept_id").replace({11: 20, 12: 20, 20: 11}))
    refills = drugs.with_columns(col(pl.Date) + pl.duration(days=60 * (1 + person % 9)))
    periods = people.select(
        person, observation_period_start_date=day(col("start")), observation_period_end_date=day(col("end"))
    )
    return people, {
        "person": people.select(
            person,
            gender_concept_id=8507 + 25 * (person % 2),
            year_of_birth=1930 + person % 41,
            month_of_birth=pl.when(person % 3 > 0).then(2),
            day_of_birth=pl.lit(None, pl.Int64),
        ),
        "observation_period": pl.concat([periods, periods.head(50).with_columns(person + N)]),
        "drug_exposure": pl.concat([drugs, others, refills]),
        "condition_occurrence": people.filter(col("ill") <= col("end")).select(
            person, condition_concept_id=7, condition_start_date=day(col("ill"))
        ),
        "death": people.filter("dies").select(person, death_date=day(col("end"))),
        "concept_ancestor": pl.DataFrame({"ancestor_concept_id": [10, 10], "descendant_concept_id": [11, 12]}),
    }


def drafted(folder):
    done = CliRunner().invoke(main, ["init", "--omop", str(folder), "-o", str(folder / "study.ltm")])
    assert done.exit_code == 0, done.output
    return folder / "study.ltm"


@pytest.mark.parametrize("export", ["parquet", "capitals", "parts"])
def test_the_draft_gives_the_cohort(tmp_path, export):
    people, tables = cdm()
    for name, table in tables.items():
        if export == "parquet":
            table.write_parquet(tmp_path / f"{name}.parquet")
        elif export == "capitals":
            table.rename(str.upper).write_csv(tmp_path / f"{name.upper()}.csv", date_format="%Y-%m-%dT00:00:00Z")
        else:
            for number, part in enumerate(table.iter_slices(400)):
                part.write_csv(
                    tmp_path / f"{name}_{number}.tsv", separator="\t", date_format="%Y%m%d", null_value="NULL"
                )
    spec = drafted(tmp_path)
    assert re.search(r"codes target += 11\ncodes comparator = 20\ncodes outcome += 7\n", spec.read_text())
    spec.write_text(spec.read_text().replace("= 11", "= descendants(10)"))
    study = ltdsl.load(spec)

    year, ends = (col("zero").cast(pl.Date).dt.offset_by(span).cast(pl.Int64) - col("zero") for span in ("-1y", "1y"))
    eligible = people.filter(col("start") <= year, ~col("both"), col("ill") > 0)
    rows = study.features()
    first = rows.filter(t=1).sort("person_id")
    assert first["person_id"].equals(eligible["person_id"])
    assert first["treated"].to_list() == (eligible["drug"] != 20).to_list()
    born = pl.date(1930 + col("person_id") % 41, pl.when(col("person_id") % 3 > 0).then(2).otherwise(7), 1)
    assert np.allclose(first["age"], eligible.select((col("zero") - born.cast(pl.Int64)) / 365.25).to_series())
    assert rows["outcome"].sum() == len(eligible.filter(col("ill") <= col("end"), col("ill") < ends))
    assert rows["death"].sum() == len(eligible.filter("dies", col("ill") > col("end"), col("end") < ends))
    if export == "parquet":
        assert study.run().estimates["estimate"].is_finite().all()
        spec.write_text(re.sub(r"treated = any\((.*)\) at 1", r"treated = covered(\1)", spec.read_text()))
        second = ltdsl.load(spec).features().filter(t=2)  # each supply lasts 60 days, however that is recorded
        on_refill = second.join(people, "person_id").select((col("drug") != 20) & (col("person_id") % 9 == 0))
        assert second["treated"].sum() == on_refill.to_series().sum() > 0


def test_tables_that_are_absent_empty_or_twice_there(tmp_path):
    tables = cdm()[1]
    for name, table in (tables | {"death": tables["death"].clear()}).items():
        table.write_csv(tmp_path / f"{name}.csv")
    assert "death" not in drafted(tmp_path).read_text().replace(str(tmp_path), "")
    (tmp_path / "PERSON.parquet").touch()
    assert "more than once" in CliRunner().invoke(main, ["init", "--omop", str(tmp_path)]).output
    (tmp_path / "none").mkdir()
    assert "has no table `person`" in CliRunner().invoke(main, ["init", "--omop", str(tmp_path / "none")]).output
