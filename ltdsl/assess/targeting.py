"""What targeting did at each step."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ltdsl.assess.evidence import Evidence
from ltdsl.compiler.timeline import Node
from ltdsl.engine.estimators.backward import BackwardPass, Update
from ltdsl.engine.estimators.clever_covariate import clever_covariate_tmle
from ltdsl.engine.nuisance.folds import held_out
from ltdsl.engine.outcomes import scale_of
from ltdsl.util.arrays import Floats


class Targeting(NamedTuple):
    regime: str  # or the comparison, where one ε targets a difference
    time: float | None
    step: str
    horizon: float | None
    followers: int
    epsilon: float  # on the link's scale
    before: float  # the mean of this step's term of the influence curve, on the outcome's scale
    after: float


def _shares(evidence: Evidence) -> Floats:
    return evidence.mass * (scale_of(evidence.timeline.outcome).width / evidence.sample.people)


def of_update(evidence: Evidence, update: Update, horizons: Sequence[Node]) -> Iterator[Targeting]:
    people, folds = update.followers.people, evidence.analysis.context.folds
    response, initial = (held_out(folds, by_fold, people) for by_fold in (update.response, update.initial))
    shares = update.followers.inverse * _shares(evidence)[people]
    before, after = (response - update.link.inverse(initial)) @ shares, update.residual @ shares
    keys, followers = (update.regime.name, *evidence.when(update.step)), evidence.sample.head_count(people)
    for horizon, *numbers in zip(horizons[update.horizons], update.epsilon, before, after, strict=True):
        yield Targeting(*keys, evidence.timeline.time_of(horizon), followers, *numbers)


def targeting(evidence: Evidence) -> list[Targeting]:
    """For every horizon, which takes as long as the run's own backward pass."""
    found: list[Targeting] = []

    def watch(update: Update) -> None:
        found.extend(of_update(evidence, update, evidence.analysis.horizons))

    for batch in evidence.analysis.batches:
        BackwardPass(evidence.context(), batch, "tmle", [watch]).run()
    place = {(evidence.timeline.time_of(node), node.name): node.position for node in evidence.timeline.nodes}
    return sorted(found, key=lambda row: (place[row.time, row.step], row.horizon or 0))


def of_clever_covariate(evidence: Evidence) -> Iterator[Targeting]:
    analysis, shares = evidence.analysis, _shares(evidence)
    seen: list[tuple[float, Floats, Floats]] = []
    for regime, reference, horizon in {
        (c.regime, c.reference, h): None for c in analysis.contrasts for h in c.horizons
    }:
        signs = {regime: 1} | ({reference: -1} if reference else {})
        behind = [analysis.support[one][analysis.horizons.index(horizon)] for one in signs]
        if all(one.has_estimate for one in behind):
            context = evidence.context(variance="influence")
            clever_covariate_tmle(context, analysis.weights, signs, horizon, [], lambda *told: seen.append(told))
            epsilon, before, after = seen.pop()
            keys = " vs ".join(one.name for one in signs), *evidence.when(next(iter(analysis.weights[regime])))
            means = float(before @ shares[: len(before)]), float(after @ shares[: len(after)])
            yield Targeting(
                *keys, evidence.timeline.time_of(horizon), sum(one.followers for one in behind), epsilon, *means
            )
