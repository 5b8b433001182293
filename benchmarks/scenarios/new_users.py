"""The active-comparator new-user study of examples/new-users, from its raw tables, and from the same in OMOP's shape.

The true risks are of treatment that is kept up on every day, and not only at each period's opening.
"""

import runpy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scenarios import Scenario, Target

FOLDER = Path(__file__).parents[2] / "examples" / "new-users"
SIMULATOR = runpy.run_path(str(FOLDER / "simulate.py"))
PEOPLE = 6_000
CONTRASTS = [("start_sglt2", "start_dpp4"), ("sglt2_alone", "dpp4_alone")]  # intention to treat, and per protocol
OMOP = {"table": "person", "enrol": "observation_period", "rx": "drug_exposure", "dx": "condition_occurrence"}
_VOCABULARY = TemporaryDirectory()


def claims(seed: int) -> dict[str, Any]:
    tables = SIMULATOR["simulate"](PEOPLE, seed)[0]
    return {"table": tables.pop("people"), **tables}


def omop(seed: int) -> dict[str, Any]:
    tables = SIMULATOR["as_omop"](SIMULATOR["simulate"](PEOPLE, seed)[0])
    tables["concept_ancestor"].write_parquet(Path(_VOCABULARY.name, "concept_ancestor.parquet"))
    return {name: tables[own] for name, own in (OMOP | {"deaths": "death"}).items()}


@cache
def truth() -> dict[Target, float]:
    risks = SIMULATOR["true_risks"]()
    return {
        Target("difference", regime, reference, time=12, outcome=outcome): risks[outcome, regime]
        - risks[outcome, reference]
        for outcome in SIMULATOR["OUTCOMES"]
        for regime, reference in CONTRASTS
    }


_IN_OMOP = (FOLDER / "omop.ltm").read_text().replace('"concept_ancestor', f'"{_VOCABULARY.name}/concept_ancestor')
SCENARIOS = [
    Scenario("new-users", (FOLDER / "study.ltm").read_text(), claims, truth),
    Scenario("new-users-omop", _IN_OMOP, omop, truth),
]
