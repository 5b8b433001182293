"""The plan, and the fits' designs, against a literal reading of the language, on random studies."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ltdsl
from ltdsl.cohort.assemble import assemble
from ltdsl.compiler.interventions import step_interventions
from ltdsl.engine.interface import Block
from tests.reference.reading import ABSENT, DependsOnWhatIsConstantError, Reading
from tests.reference.studies import RandomStudy

SEEDS = st.integers(0, 2**32)


def with_features(seed, lags):
    study = RandomStudy(seed)
    for number in range(5):
        study.features[f"f{number}"] = study.expression(3, lags)
    return study


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(SEEDS, st.booleans())
def test_plan_is_the_literal_reading(seed, long):
    study = with_features(seed, [0, 0, -1, -2])
    plan = ltdsl.compile(study.spec(long, "include when w > 0")).plan(study.table(long)).collect()
    rows = {(row["id"], row["visit" if long else "t"]): row for row in plan.to_dicts()}
    for person in (person for person in study.people if person["w"] > 0):
        reading, exit = Reading(study, person), study.exit(person)
        for now, time in enumerate(study.times):
            positions = {name: p for p, (name, index) in enumerate(study.nodes) if index == now}
            if exit < min(positions.values()):
                break
            row = rows.pop((person["id"], time))
            for name, position in positions.items():
                value = reading.variable(name, now)
                value = 0 if value is None and study.line[name].flagged else value
                if position <= exit:
                    assert row[name] == value, name
                else:
                    assert row[name] is None, name
            for name in study.features if exit >= max(positions.values()) else ():
                with suppress(DependsOnWhatIsConstantError):
                    value = reading.named(name, now)
                    assert row[name] == (None if value in (None, ABSENT) else pytest.approx(float(value))), name
    assert not rows


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(SEEDS, st.booleans())
def test_designs_are_the_literal_reading_as_observed_and_under_a_regime(seed, long):
    study = with_features(seed, [-1, -1, -2])
    study.line["x"].flagged = False
    study.features |= {f"g{n}": ("coalesce", ("lag", f"f{n}", 0), ("number", 9)) for n in range(5)}
    terms = " + ".join(f"g{n}" for n in range(5))
    statements = [f"model a ~ {terms}", "model c ~ 1", f"model y ~ a + {terms}", "regime r: a = w > 1"]
    compiled = ltdsl.compile(study.spec(long, *statements, "set past = regime"))
    program, cohort = compiled._program, assemble(compiled._bind(study.table(long)))
    interventions = {
        step.regression: intervention
        for step, intervention in step_interventions(program, program.regimes["r"]).items()
    }
    last = program.timeline.outcome.nodes[-1]
    for fit in [*(pool[0] for pool in program.denominators if pool[0].node < last), *interventions]:
        people = [study.people[number] for number in cohort.ids.head(cohort.followed[fit.node.position])]
        position = study.nodes.index((fit.node.name, fit.node.index))
        assert {p["id"] for p in people} == {p["id"] for p in study.people if study.exit(p) >= position}
        design = cohort.design([Block(fit, slice(0, len(people)))])
        matrix = np.array(design.matrix, float)
        check_columns(study, people, fit.node.index, design.columns, matrix + design.centres[:, None])
        if fit in interventions:
            change = design.under(interventions[fit])
            for column, values in zip(*change, strict=True):
                matrix[column] = values
            treated = [p | {node: int(p["w"] > 1) for node in study.nodes if node[0] == "a"} for p in people]
            check_columns(study, treated, fit.node.index, design.columns, matrix + design.centres[:, None])


def check_columns(study, people, now, names, matrix):
    for name, column in zip(names, matrix, strict=True):
        if name in study.features:
            with suppress(DependsOnWhatIsConstantError):
                assert column == pytest.approx([float(Reading(study, p).named(name, now)) for p in people]), name
