"""Cut the timeline into steps, and give each its outcome regression."""

from ltdsl.compiler.availability import Site
from ltdsl.compiler.models import Models
from ltdsl.compiler.openings import reads_trial
from ltdsl.compiler.program import Fit, Regime, Step
from ltdsl.compiler.timeline import INTERVENTIONS, Node, before
from ltdsl.compiler.windows import Scope
from ltdsl.syntax import nodes as n


class Steps:
    def __init__(self, models: Models) -> None:
        self.models, self.timeline = models, models.timeline
        horizons = self.timeline.outcome.nodes
        self._nodes = [node for node in self.timeline.where(*INTERVENTIONS) if node < horizons[-1]]
        acting = self.timeline.bits_where(lambda variable: variable.role in INTERVENTIONS)
        # The positions of the last decision or censoring node before each horizon.
        self._terminal = {(acting & before(horizon.position)).bit_length() - 1 for horizon in horizons}
        lines = [line for line in models.spec.all(n.ModelLine) if line.name.name == self.timeline.outcome.name]
        self.reads_trial = bool(self.timeline.openings) and reads_trial(tuple(lines))
        self._steps: dict[tuple[tuple[Node, ...], int | None], Step] = {}
        self._schedules: dict[object, tuple[Step, ...]] = {}

    def of(self, regime: Regime | None, opening: Node | None = None, horizon: Node | None = None) -> tuple[Step, ...]:
        """The regime's steps; without one, those of a regime that fixes every decision."""
        runs: list[list[Node]] = []
        for node in (node for node in self._nodes if not (opening and horizon) or opening <= node < horizon):
            adjacent = runs and runs[-1][-1].position == node.position - 1 and runs[-1][-1].index == node.index
            if adjacent and (regime is None or regime.is_fixed(node)):
                runs[-1].append(node)
            else:
                runs.append([node])
        cut, trial = tuple(map(tuple, runs)), opening.index if opening and self.reads_trial else None
        if (cut, trial) not in self._schedules:
            self._schedules[cut, trial] = tuple(self._step(nodes, trial) for nodes in cut)
        return self._schedules[cut, trial]

    def _step(self, nodes: tuple[Node, ...], trial: int | None) -> Step:
        if (nodes, trial) not in self._steps:
            models, outcome, last = self.models, self.timeline.outcome, nodes[-1]
            override = models.override(outcome, *nodes, last.index)
            model = override or models.general(outcome)
            site = Site(f"the model for `{outcome.name}`", last, before(last.position + 1))
            fall_back = not override and last.position not in self._terminal
            pooled = bool(self.timeline.openings or (model and model.pooled))  # a fit then stacks several times
            formula, scope = models.formula(outcome, model), Scope(last.index, trial=trial)
            terms = models.formulas.terms(formula, scope, site, pooled, fall_back)
            fit = Fit(outcome, last, terms, model, models.learner(model), pooled=pooled)
            self._steps[nodes, trial] = Step(nodes, fit)
        return self._steps[nodes, trial]
