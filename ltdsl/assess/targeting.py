"""What targeting did at each step."""

from collections.abc import Iterator
from typing import NamedTuple

from ltdsl.assess.evidence import Evidence
from ltdsl.engine.estimators.backward import backward_pass
from ltdsl.engine.estimators.clever_covariate import clever_covariate_tmle
from ltdsl.engine.estimators.tmle import Tmle
from ltdsl.engine.family import family_of
from ltdsl.engine.inference.influence import Update
from ltdsl.util.arrays import Floats


class TargetingStep(NamedTuple):
    regime: str  # or the comparison, where one ε targets a difference
    time: float | None
    step: str
    horizon: float | None
    followers: int
    epsilon: float  # on the link's scale
    before: float  # the mean of this step's term of the influence curve, on the outcome's scale
    after: float


def _shares(evidence: Evidence) -> Floats:
    return evidence.mass * (family_of(evidence.timeline.outcome).width / evidence.sample.people)


def of_update(evidence: Evidence, update: Update) -> Iterator[TargetingStep]:
    q, people = update.q, update.q.followers.people
    initial, response = q.held_out(people)
    shares = q.followers.ip_weight * _shares(evidence)[people]
    before, after = (response - q.link.inverse(initial)) @ shares, update.residual @ shares
    keys, followers = (q.regime.name, *evidence.when(q.step)), evidence.sample.head_count(people)
    for horizon, *numbers in zip(q.batch.horizons[q.horizons], update.epsilon, before, after, strict=True):
        yield TargetingStep(*keys, evidence.timeline.time_of(horizon), followers, *numbers)


def targeting(evidence: Evidence) -> list[TargetingStep]:
    """For every horizon, which takes as long as the run's own backward pass."""
    found: list[TargetingStep] = []

    def watch(update: Update) -> None:
        found.extend(of_update(evidence, update))

    for batch in evidence.analysis.batches:
        backward_pass(evidence.context(variance="influence"), batch, Tmle(), watch)
    place = {(evidence.timeline.time_of(node), node.name): node.position for node in evidence.timeline.nodes}
    return sorted(found, key=lambda row: (place[row.time, row.step], row.horizon or 0))


def of_clever_covariate(evidence: Evidence) -> Iterator[TargetingStep]:
    analysis, shares = evidence.analysis, _shares(evidence)
    asked = {(c.regime, c.reference, h): None for c in analysis.request.contrasts for h in c.horizons}
    for regime, reference, horizon in asked:
        supports = {own.name: analysis.support[own][horizon] for own in (regime, reference) if own}
        if all(support.has_estimate for support in supports.values()):
            context = evidence.context(variance="influence")
            _, epsilon, before, after, _ = clever_covariate_tmle(context, analysis.batches, regime, reference, horizon)
            keys = " vs ".join(supports), *evidence.when(next(iter(analysis.weights[regime])))
            means = float(before @ shares[: len(before)]), float(after @ shares[: len(after)])
            followers = sum(support.followers for support in supports.values())
            yield TargetingStep(*keys, evidence.timeline.time_of(horizon), followers, epsilon, *means)
