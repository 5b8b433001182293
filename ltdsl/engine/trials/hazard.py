"""A weighted model of the hazard over all nested trials (Hernán and others, Epidemiology 2008).

Its rows are person × trial × follow-up, so they are made one `elapsed` at a time and never held. A fit to a sample of
them gives the columns and the start, and Newton's method then streams over them all.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Msm, Regime
from ltdsl.compiler.timeline import Node, before
from ltdsl.compiler.trials import curve_regimes, numerator_inputs, weighted_in
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.contrasts import Answer, Pair, compare
from ltdsl.engine.estimands.msm.ratios import hazard_ratios
from ltdsl.engine.estimands.msm.working import MsmRow, Working, coefficient_rows, fit_working, label_of_msm, troubles
from ltdsl.engine.findings import Note
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.rows import Row, label_of
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.denominators import Probabilities, fit_denominators, of_observed
from ltdsl.engine.nuisance.weights import largest_weight
from ltdsl.learners.links import Link, expit
from ltdsl.util.arrays import Flags, Floats, Integers, indices

_SAMPLED = 2**16  # rows without an event
_MOST_STEPS = 25


class _Rows(NamedTuple):
    """Those of one `elapsed`, over all trials."""

    blocks: list[Block]
    people: Integers
    y: Flags
    weight: Floats  # without the sampling weight


def hazard_rows(context: Context, msm: Msm, probabilities: Probabilities) -> Answer:
    hazard = _Hazard(context, msm, probabilities)
    model = hazard.fit()
    influence, units, df = hazard.sandwich(model)
    terms = coefficient_rows(context, msm, "ipw", model, influence, units, df)
    rows = [*terms, *hazard_ratios(context.program, msm, terms), *hazard.curves(model, influence, df.min())]
    findings = [*hazard.findings, *troubles(context, msm, model, ()), *(own.note for own in rows if own.note)]
    curves = {label_of(row): own.influence for row, own, *_ in rows if own and row.se is not None}
    sizes = {label_of(own.row): own.units for own in rows if own.units is not None}
    return Answer({own.row: own.estimate for own in rows}, curves, findings, (), sizes)


class _Hazard:
    def __init__(self, context: Context, msm: Msm, denominators: Probabilities) -> None:
        program, self._context, self._msm = context.program, context, msm
        counted = context.study.sample.mass > 0  # a bootstrap replicate keeps the study's rows, and so its columns
        each = zip(program.timeline.openings, context.cohort.entered, strict=True)
        self._entered = {opening: np.flatnonzero(entered & counted) for opening, entered in each}
        self._weighted = {opening: weighted_in(program, msm, opening) for opening in self._entered}
        nodes = {node for by_period in self._weighted.values() for own in by_period for node in own}
        numerators, self.findings = fit_denominators(context, program.numerators, nodes)
        self._ratio = {
            node: (of_observed(context, node, numerators) if node in numerators else 1)
            / np.maximum(of_observed(context, node, denominators), 1e-300)
            for node in nodes
        }
        self._check_numerators()

    def _check_numerators(self) -> None:
        """A decision from before the opening is a covariate of the trial, unless eligibility fixes it."""
        context, timeline = self._context, self._context.program.timeline
        for opening, people in self._entered.items():
            read = numerator_inputs(context.program, self._msm, opening) & before(opening.position)
            for node in timeline.members(read):
                if len(np.unique(context.observed(node)[people])) > 1:
                    message = f"the MSM lacks `{node.name}` from before the opening, which its weights' numerator uses"
                    hint = f"add `{node.name}[trial-1]` to the MSM, or let `include` keep one value of it"
                    raise DataError(Diagnostic("model", message, self._msm.statement.span, hint))

    def _rows(self) -> Iterator[_Rows]:
        context, followed = self._context, self._context.sample.followed
        cap = np.inf if context.settings.truncate is None else largest_weight(context)
        weights = {opening: np.ones(len(people)) for opening, people in self._entered.items()}
        for elapsed in range(max(map(len, self._weighted.values()))):
            blocks, pieces = [], []
            for opening in (opening for opening, periods in self._weighted.items() if elapsed < len(periods)):
                fit, people = self._msm.in_trial[opening][elapsed], self._entered[opening]
                people = people[: people.searchsorted(followed[fit.node.position])]
                weights[opening] = weight = weights[opening][: len(people)]
                for node in self._weighted[opening][elapsed]:
                    weight *= self._ratio[node][people]
                if len(people):
                    blocks.append(Block(fit, people))
                    pieces.append((people, people >= followed[fit.node.position + 1], np.minimum(weight, cap)))
            if blocks:
                yield _Rows(blocks, *map(np.concatenate, zip(*pieces, strict=True)))

    def _columns(self, model: Working, blocks: list[Block], under: list[Intervention] | None = None) -> Floats:
        """As the terms give them."""
        design = model.design.on(blocks)
        x = design.matrix
        for column, values in zip(*design.under(under), strict=True) if under else ():
            x[column] = values
        if design.unseen:
            message = f"the MSM cannot fit a level of `{min(design.unseen)}` that is so rare"
            raise DataError(Diagnostic("unseen-level", message, self._msm.statement.span, "merge rare levels"))
        return x

    def fit(self) -> Working:
        context, mass = self._context, self._context.sample.mass
        stride = 1 + sum(len(rows.y) for rows in self._rows()) // _SAMPLED
        blocks, ys, loads, sums = [], [], [], np.zeros(3)
        for rows in self._rows():
            sums += [mass[rows.people] @ rows.weight**power for power in range(3)]
            kept = rows.y | (np.arange(len(rows.y)) % stride == 0)
            ends = np.cumsum([len(indices(block.rows)) for block in rows.blocks])
            each = zip(rows.blocks, np.split(kept, ends[:-1]), strict=True)
            blocks += [Block(block.fit, indices(block.rows)[own]) for block, own in each]
            ys.append(rows.y[kept])
            loads.append((rows.weight * mass[rows.people] * np.where(rows.y, 1, stride))[kept])
        if not blocks:
            message = "everyone is censored before the outcome, so the MSM has no estimate"
            raise DataError(Diagnostic("no-followers", message, self._msm.statement.span, "check the censoring lines"))
        if (share := sums[1] ** 2 / (sums[0] * sums[2])) < 0.2:
            message = f"the MSM's weights are so uneven that its rows are worth {share:.0%} of their number"
            hint = "stabilise them with `numerator` lines, or write an `estimate` line"
            self.findings.append(Note(Diagnostic("msm-weights", message, self._msm.statement.span, hint, "warning")))
        model = fit_working(context.study.design(blocks), np.concatenate(ys) * 1.0, np.concatenate(loads), Link.LOGIT)
        for _ in range(_MOST_STEPS * (stride > 1)):
            score, information = np.zeros(len(model.beta)), np.zeros(model.bread.shape)
            for rows in self._rows():
                z, load = model.basis.mixing @ self._columns(model, rows.blocks), rows.weight * mass[rows.people]
                hazard = expit(model.beta @ z)
                score += z @ (load * (rows.y - hazard))
                information += (z * (load * hazard * (1 - hazard))) @ z.T
            bread = np.asarray(np.linalg.pinv(information, 1e-13, hermitian=True))
            model = model._replace(beta=model.beta + bread @ score, bread=bread)
            if score @ bread @ score < 1e-10 * sums[1] / sums[0]:
                return model
        if stride > 1:
            hint = "use fewer terms, or merge rare levels"
            raise DataError(Diagnostic("learner-failed", "the `msm` does not converge", self._msm.statement.span, hint))
        return model

    def sandwich(self, model: Working) -> tuple[Floats, Floats, Floats]:
        """Each person's influence, with the weights taken as known; and each coefficient's units and df."""
        sample, is_robust = self._context.sample, self._context.settings.variance == "robust"
        influence, shares = np.zeros((2, len(model.beta), sample.rows))
        leverage = np.zeros(sample.rows)
        for rows in self._rows():
            z = model.basis.mixing @ self._columns(model, rows.blocks)
            hazard, pull = expit(model.beta @ z), model.bread @ z * sample.weighted(rows.weight, rows.people)
            slope = hazard * (1 - hazard)
            leverage += np.bincount(rows.people, np.einsum("ki,ki->i", pull, z) * slope, sample.rows)
            for number, (own, on_term) in enumerate(zip(pull, model.to_terms @ pull, strict=True)):
                influence[number] += np.bincount(rows.people, own * (rows.y - hazard), sample.rows)
                shares[number] += np.bincount(rows.people, on_term**2 * slope, sample.rows)
        influence *= sample.people / (np.sqrt(1 - leverage.clip(max=0.9)) if is_robust else 1)
        units = np.array([sample._replace(weight=None).effective_size(own).effective or np.inf for own in shares])
        return influence, units, (units - 1).clip(1, sample.max_df) if is_robust else np.full(len(units), np.inf)

    def curves(self, model: Working, coefficients: Floats, df: float) -> Iterator[MsmRow]:
        """The risks that the model implies, averaged over all person-trials."""
        context, msm, program = self._context, self._msm, self._context.program
        regimes, followed = curve_regimes(program, msm) * (not model.is_separated), context.sample.followed
        if not regimes:
            hint = "that needs a model of the opening's values and `elapsed`, and regimes that set just its decision"
            note = Diagnostic("msm-no-curve", "the MSM gives no risk curve", msm.statement.span, hint, "note")
            self.findings.append(Note(note))
            return
        periods = sum(1 for _ in self._rows())
        risks, influence = np.zeros((periods, len(regimes))), np.zeros((periods, len(regimes), followed[0]))
        for r, regime in enumerate(regimes):
            self._curve(model, regime, coefficients, risks[:, r], influence[:, r])
        means = Estimates(risks, influence, np.full(risks.shape, df), context.sample, is_one_model=True)
        asked = [own[:2] for own in program.contrasts if own.reference and {*own[:2]} <= {*regimes}]
        pairs: list[Pair] = [*((regime, None) for regime in regimes), *dict.fromkeys(asked)]
        pairs += [(regimes[0], regimes[1])] if len(regimes) == 2 and not asked else []
        for h in range(periods):
            label = Row("msm", "mean", term=label_of_msm(context, msm), time=h + 1.0)
            found = compare(program, label, {regime: means[h, r] for r, regime in enumerate(regimes)}, pairs)
            yield from (MsmRow(*own) for own in found)

    def _curve(self, model: Working, regime: Regime, coefficients: Floats, risks: Floats, influence: Floats) -> None:
        context, sample = self._context, self._context.sample
        entered = {opening: people for opening, people in self._entered.items() if len(people)}
        people = np.concatenate([*entered.values()])
        shares = sample.mass[people] / sample.mass[people].sum()
        under = [_opening_decisions(context, regime, opening, self._weighted[opening][0]) for opening in entered]
        free, log_free_gradient = np.ones(len(people)), np.zeros((len(model.beta), len(people)))
        for elapsed in range(len(risks)):
            x = self._columns(model, [Block(self._msm.in_trial[o][elapsed], own) for o, own in entered.items()], under)
            if not model.basis.spans(x):
                risks[elapsed:] = np.nan
                return
            hazard = expit(model.beta @ (z := model.basis.mixing @ x))
            free *= 1 - hazard
            log_free_gradient -= z * hazard
            risks[elapsed] = 1 - free @ shares
            own = sample.weighted(np.bincount(people, 1 - free - risks[elapsed], sample.rows).astype(float))
            influence[elapsed] = own * sample.people / sample.mass[people].sum()
            influence[elapsed] -= log_free_gradient @ (free * shares) @ coefficients


def _opening_decisions(context: Context, regime: Regime, opening: Node, nodes: list[Node]) -> Intervention:
    return Intervention(context.program.values).follow(regime.in_trial.get(opening, regime), *nodes)
