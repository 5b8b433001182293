"""Cut the timeline into steps, and give each its outcome regression."""

from ltdsl.compiler.availability import Site
from ltdsl.compiler.models import Models
from ltdsl.compiler.program import Fit, Regime, Step
from ltdsl.compiler.timeline import INTERVENTIONS, Node, before
from ltdsl.compiler.windows import Scope


class Steps:
    def __init__(self, models: Models) -> None:
        self.models, self.timeline = models, models.timeline
        horizons = self.timeline.outcome.nodes
        self._nodes = [node for node in self.timeline.where(*INTERVENTIONS) if node < horizons[-1]]
        acting = self.timeline.bits_where(lambda variable: variable.role in INTERVENTIONS)
        # The positions of the last decision or censoring node before each horizon.
        self._terminal = {(acting & before(horizon.position)).bit_length() - 1 for horizon in horizons}
        self._steps: dict[tuple[Node, ...], Step] = {}
        self._schedules: dict[tuple[tuple[Node, ...], ...], tuple[Step, ...]] = {}

    def of(self, regime: Regime | None) -> tuple[Step, ...]:
        """The regime's steps; without one, those of a regime that fixes every decision."""
        runs: list[list[Node]] = []
        for node in self._nodes:
            adjacent = runs and runs[-1][-1].position == node.position - 1 and runs[-1][-1].index == node.index
            if adjacent and (regime is None or regime.is_fixed(node)):
                runs[-1].append(node)
            else:
                runs.append([node])
        cut = tuple(map(tuple, runs))
        if cut not in self._schedules:
            self._schedules[cut] = tuple(map(self._step, cut))
        return self._schedules[cut]

    def _step(self, nodes: tuple[Node, ...]) -> Step:
        if nodes not in self._steps:
            models, outcome, last = self.models, self.timeline.outcome, nodes[-1]
            override = models.override(outcome, *nodes, last.index)
            model = override or models.general(outcome)
            site = Site(f"the model for `{outcome.name}`", last, before(last.position + 1))
            fall_back = not override and last.position not in self._terminal
            terms = models.formulas.terms(models.formula(outcome, model), Scope(last.index), site, fall_back=fall_back)
            self._steps[nodes] = Step(nodes, Fit(outcome, last, terms, model, models.learner(model)))
        return self._steps[nodes]
