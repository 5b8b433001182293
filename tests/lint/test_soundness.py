"""In a spec that lint accepts, changing what is not yet known at a fit changes nobody's predictors there."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ltdsl
from ltdsl.cohort.assemble import assemble
from ltdsl.diagnostics import Source
from ltdsl.lint.check import check
from tests.reference.studies import RandomStudy

LAGS = [-2, -1, -1, 0, 0, 0, 1]


def accepted_spec(study, long):
    """Write many terms, rules and criteria, one a line, and strike out the lines that lint refuses."""

    def written():
        return study.text(study.expression(study.rng.randint(0, 2), LAGS))

    for number in range(3):
        study.features[f"f{number}"] = study.expression(2, LAGS)
    statements = [f"include when coalesce({written()}, 0) < 3" for _ in range(3)]
    for head in ("a ~ history(1)", f"c {study.rng.choice(['', 'pooled'])} ~ history", "y ~ a"):
        statements += [f"model {head}", *(f"  + I({written()})" for _ in range(6))]
        statements += [f"  + w:{name}[..t{study.rng.choice(LAGS):+}]" for name in study.rng.sample(["x", "z", "f0"], 2)]
    statements += [f"regime r{number}: a = {written()} > 1" for number in range(3)]
    statements += [f"known a = 1 when {written()} > 99", "regime always: a = 1"]
    text = study.spec(long, *statements)
    # Some rules wait until the spec has no other error.
    while refused := {found.span.line for found in check(Source("", text)).diagnostics if found.severity == "error"}:
        text = "\n".join(line for number, line in enumerate(text.splitlines(), 1) if number not in refused)
    return text


def uses(program):
    """Each place that reads values: the node from which on nothing may be read, as a position, and the values."""
    for fit in (fit for pool in program.denominators for fit in pool):
        known = [certainty.condition.value for certainty in fit.known]
        yield fit.node, 0, [factor.value for term in fit.terms for factor in term] + known
    for fit in program.regressions:
        yield fit.node, 1, [factor.value for term in fit.terms for factor in term]
    for regime in program.regimes.values():
        yield from ((node, 0, [rule.value]) for node, rule in regime.rules.items())


def predictors(cohort, position, values):
    at_risk = cohort.followed[position]
    by_id = np.argsort(cohort.ids.head(at_risk).to_numpy())
    columns = [cohort.ids.to_numpy(), *(cohort.array(value)[0] for value in values if value.inputs)]
    return np.array([column[:at_risk][by_id] for column in columns], float)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), st.booleans())
def test_the_future_changes_no_predictor(seed, long):
    study = RandomStudy(seed)
    compiled = ltdsl.compile(accepted_spec(study, long))
    try:
        before = assemble(compiled._bind(study.table(long)))
    except ltdsl.DataError as error:
        assert error.diagnostics[0].code == "empty"  # the criteria leave nobody
        return
    places = list(uses(compiled._program))
    for node, inclusive, _ in study.rng.sample(places, 3):
        # The generator's own order of events says what is not yet known, not the compiler's.
        unknown = study.nodes[study.nodes.index((node.name, node.index)) + inclusive :]
        changed = [person | {later: study.draw(later[0]) for later in unknown} for person in study.people]
        after = assemble(compiled._bind(study.table(long, list(map(study.with_single_exits, changed)))))
        values = [value for other, through, read in places if (other, through) == (node, inclusive) for value in read]
        position = node.position + inclusive
        np.testing.assert_array_equal(predictors(before, position, values), predictors(after, position, values))
