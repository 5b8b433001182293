"""A draft of a paper's methods, from the spec. It holds no count, so that it may be shared. «key» cites."""

import re
from collections.abc import Iterator

from ltdsl.assess.description import truncation
from ltdsl.assess.protocol import (
    MEASURES,
    code_lists,
    declared,
    fitted_models,
    has_intervals,
    has_prior,
    interval_forms,
    is_product_limit,
    quoted,
    until,
    words,
)
from ltdsl.assess.run import Run
from ltdsl.compiler.dated.model import FOLLOWED, HAS_ZERO, FirstEligible
from ltdsl.compiler.learners import LearnerChoice
from ltdsl.compiler.program import Fit, Program
from ltdsl.compiler.timeline import COVARIATES
from ltdsl.diagnostics import listing, literal
from ltdsl.util.version import __version__

_WORKS = """
«trial» Hernán MA, Robins JM. Using big data to emulate a target trial when a randomized trial is not available. Am J
    Epidemiol. 2016;183(8):758-764.
«nested» Danaei G, García Rodríguez LA, Cantero OF, Logan R, Hernán MA. Observational data for comparative
    effectiveness research: an emulation of randomised trials of statins and primary prevention of coronary heart
    disease. Stat Methods Med Res. 2013;22(1):70-96.
«competing» Young JG, Stensrud MJ, Tchetgen Tchetgen EJ, Hernán MA. A causal framework for classical statistical
    estimands in failure-time settings with competing events. Stat Med. 2020;39(8):1199-1236.
«tmle» van der Laan MJ, Gruber S. Targeted minimum loss based estimation of causal effects of multiple time point
    interventions. Int J Biostat. 2012;8(1).
«gcomp» Bang H, Robins JM. Doubly robust estimation in missing data and causal inference models. Biometrics.
    2005;61(4):962-973.
«policies» Díaz I, Williams N, Hoffman KL, Schenck EJ. Nonparametric causal effects based on longitudinal modified
    treatment policies. J Am Stat Assoc. 2023;118(542):846-857.
«odds» Kennedy EH. Nonparametric causal effects based on incremental propensity score interventions. J Am Stat Assoc.
    2019;114(526):645-656.
«product_limit» Robins JM, Finkelstein DM. Correcting for noncompliance and dependent censoring in an AIDS clinical
    trial with inverse probability of censoring weighted (IPCW) log-rank tests. Biometrics. 2000;56(3):779-788.
«weighting» Robins JM, Hernán MA, Brumback B. Marginal structural models and causal inference in epidemiology.
    Epidemiology. 2000;11(5):550-560.
«working» Petersen M, Schwab J, Gruber S, Blaser N, Schomaker M, van der Laan M. Targeted maximum likelihood
    estimation for dynamic and static longitudinal marginal structural working models. J Causal Inference.
    2014;2(2):147-185.
«ensemble» van der Laan MJ, Polley EC, Hubbard AE. Super learner. Stat Appl Genet Mol Biol. 2007;6(1).
«prior» Gelman A, Jakulin A, Pittau MG, Su YS. A weakly informative default prior distribution for logistic and other
    regression models. Ann Appl Stat. 2008;2(4):1360-1383.
«robust» Tran L, Petersen M, Schwab J, van der Laan MJ. Robust variance estimation and inference for causal effect
    estimation. J Causal Inference. 2023;11(1):20210067.
«mover» Zou GY, Donner A. Construction of confidence limits about effect measures: a general approach. Stat Med.
    2008;27(10):1693-1702.
«rate» Uno H, Horiguchi M. Ratio and difference of average hazard with survival weight: new measures to quantify
    survival benefit of new therapy. Stat Med. 2023;42(7):936-952.
«hazard_ratio» Kalbfleisch JD, Prentice RL. Estimation of the average hazard ratio. Biometrika. 1981;68(1):105-112.
«controls» Lipsitch M, Tchetgen Tchetgen E, Cohen T. Negative controls: a tool for detecting confounding and bias in
    observational studies. Epidemiology. 2010;21(3):383-388.
«chained» van Buuren S. Multiple imputation of discrete and continuous data by fully conditional specification. Stat
    Methods Med Res. 2007;16(3):219-242.
«hazard» White IR, Royston P. Imputing missing covariate values for the Cox model. Stat Med. 2009;28(15):1982-1998.
«pooling» Barnard J, Rubin DB. Small-sample degrees of freedom with multiple imputation. Biometrika. 1999;86(4):948-955.
«e_value» VanderWeele TJ, Ding P. Sensitivity analysis in observational research: introducing the E-value. Ann Intern
    Med. 2017;167(4):268-274.
"""
_REFERENCES = {key: " ".join(work.split()) for key, work in re.findall(r"«(\w+)»([^«]+)", _WORKS)}
_METHODS = {
    "tmle": "targeted minimum loss-based estimation (TMLE)«tmle»",
    "sdr": "the sequentially doubly robust estimator«policies»",
    "gcomp": "g-computation by iterated outcome regressions«gcomp»",
    "ipw": "inverse probability weighting«weighting»",
}
_LEARNERS = {
    "glm": "generalised linear models",
    "mean": "a constant",
    "lasso": "the lasso",
    "ridge": "ridge regression",
    "forest": "random forests",
    "boosting": "gradient boosting",
}


def methods_text(run: Run) -> dict[str, list[str]]:
    cited: dict[str, int] = {}

    def cite(key: re.Match[str]) -> str:
        return f" [{cited.setdefault(key[1], len(cited) + 1)}]"

    paragraphs = [
        re.sub(f"«({'|'.join(_REFERENCES)})»", cite, " ".join(said)) for said in (_design(run), _analysis(run))
    ]
    return {"Text": paragraphs, "References": [_REFERENCES[key] for key in cited]}


def _joined(texts: list[str], most: int = 30) -> str:
    return listing(texts, most, "")


def _names(program: Program, *roles: str) -> list[str]:
    return [words(program, variable.name) for variable in declared(program, *roles)]


def _design(run: Run) -> Iterator[str]:
    program, timeline = run.cohort.program, run.cohort.program.timeline
    every = [each.cohort.program for each in (run, *run.other_outcomes.values())]
    outcomes, controls = (
        _joined([words(own, own.timeline.outcome.name) for own in every if own.is_control == is_control])
        for is_control in (False, True)
    )
    effect = f"the effect of {_joined(_names(program, 'decide'))} on {outcomes or controls}"
    yield f"We emulated a target trial«trial» of {effect}, with observational data."
    if timeline.openings:
        yield (
            f"We pooled a sequence of {len(program.analysed_openings)} nested trials«nested». People entered every "
            "trial at whose opening they were eligible, and the standard errors allowed for that."
        )
    if controls:
        yield f"As negative controls«controls» we studied {controls}."
    if run.other_outcomes:
        yield f"What follows is said of {words(program, timeline.outcome.name)}."
    own = [line for line in program.eligibility if line.name not in (HAS_ZERO, FOLLOWED)]
    if criteria := [f"`{line.span.one_line}`" if line.name == line.span.text else line.name for line in own]:
        yield f"The eligibility criteria were: {'; '.join(criteria)}."
    if program.records and isinstance(program.records.zero, FirstEligible):
        yield "Time zero was a person's first qualifying record at which every criterion held."
    if lists := [f"`{codes.name}`" for codes in code_lists(run)]:
        yield f"Records were selected by lists of codes, which the protocol defines: {_joined(lists)}."
    if regimes := [quoted(program, regime.name) for regime in program.asked]:
        yield f"The {'strategies were' if len(regimes) > 1 else 'strategy was'} {_joined(regimes, 8)}."
    if any(rule.odds for regime in program.asked for rule in regime.stochastic.values()):
        yield "Incremental strategies multiplied each person's odds of treatment«odds»."
    elif any(rule.reads_natural for regime in program.asked for rule in regime.stochastic.values()):
        yield "Strategies could depend on the treatment that a person would otherwise have had«policies»."
    if timeline.has_block:
        periods = f", in periods of {timeline.end_of(timeline.times[0])}," if timeline.period else ""
        yield f"People were followed{periods} until {until(program)}."
    if censors := _names(program, "censor"):
        yield f"We estimated what would have happened without censoring by {_joined(censors)}."
    if competing := _names(program, "competing"):
        yield f"The competing risk of {_joined(competing)} was not removed, so the effect is the total one«competing»."
    covariates = declared(program, *COVARIATES)
    kinds = {
        " (measured once)": [v for v in covariates if not v.repeated],
        " (updated over time)": [v for v in covariates if v.repeated],
    }
    if listed := [_joined([words(program, v.name) for v in own]) + kind for kind, own in kinds.items() if own]:
        yield f"The covariates were {', and '.join(listed)}; the protocol gives each model's terms."
    for clause, how in (("carried", "carried forward"), ("flagged", "modelled by an indicator")):
        if filled := [words(program, v.name) for v in covariates if getattr(v.item, clause)]:
            yield f"Missing values of {_joined(filled)} were {how}."
    yield (
        "We assumed no unmeasured confounding"
        + " of treatment or censoring" * bool(censors)
        + ", positivity and consistency."
    )


def _analysis(run: Run) -> Iterator[str]:
    program, settings, outcome = run.cohort.program, run.cohort.program.settings, run.cohort.program.timeline.outcome
    is_risk, has_pairs = outcome.kind == "binary", any(asked.reference for asked in program.contrasts)
    by = _joined([_METHODS[method] for method in settings.methods])
    if program.contrasts:
        compared = f", and {'risk differences and ratios' if is_risk else 'their differences'}," * has_pairs
        measure = "risk" if is_risk else "mean outcome"
        who = list({asked.among and f"those with `{asked.among.name}`": None for asked in program.contrasts})
        whom = " or ".join(name or "everyone" for name in who)
        yield f"We estimated the {measure} had {whom} followed each strategy{compared} by {by}."
        if is_product_limit(program):
            yield "The weighted risk was a product-limit estimate«product_limit»."
        if settings.curve == "monotone" and outcome.role == "event":
            yield "A risk curve that fell was levelled by isotonic regression."
        if measures := [MEASURES[name] + f"«{name}»" * (name in _REFERENCES) for name in settings.measures]:
            yield f"We also estimated {_joined(measures)}."
    if subgroups := list({words(program, by.name): None for asked in program.contrasts for by in asked.by}):
        yield f"The analysis was run apart within the levels of {_joined(subgroups)}."
    if any(part.against_first for part in run.parts):
        yield "Each subgroup's effect was compared with the first's, and a Wald test compared them all."
    for msm in program.msms:
        model = f"A marginal structural model, `{msm.statement.span.one_line.removeprefix('msm').strip()}`, was fitted"
        weights = f"{'stabilised ' * bool(program.numerators)}inverse probability weights«weighting»"
        yield f"{model} across the strategies«working» by {by}." if msm.over else f"{model} with {weights}."
    yield from _fits(run)
    yield from _imputation(run)
    yield from (line.replace(" are ", " were ") for line in truncation(run))
    yield from _inference(run)
    if run.other_outcomes:
        yield "Each outcome was analysed by itself, with the others ignored, and with no allowance for their number."
    if has_pairs:
        yield "E-values«e_value» measured the sensitivity to unmeasured confounding."
    if variants := [f"“{name}”" for name in run.variants]:
        yield f"The further analyses were {_joined(variants, 8)}."
    yield f"We used ltdsl {__version__}."


def _learners(fits: list[Fit]) -> str:
    def named(learner: LearnerChoice) -> str:
        members = _joined(list(dict.fromkeys(map(named, learner.members))))
        return (
            f"a super learner«ensemble» of {members}" if members else _LEARNERS.get(learner.kind, f"`{learner.name}`")
        )

    return " or ".join(dict.fromkeys(named(fit.learner) for fit in fits))


def _fits(run: Run) -> Iterator[str]:
    program = run.cohort.program
    denominators, regressions = fitted_models(program)
    models = {
        "treatment": _learners([fit for fit in denominators if fit.variable.role == "decide"]),
        "censoring": _learners([fit for fit in denominators if fit.variable.role == "censor"]),
        "the outcome": _learners(regressions),
    }
    learners = {learner: _joined([name for name in models if models[name] == learner]) for learner in models.values()}
    yield "We modelled " + ", and ".join(f"{name} by {learner}" for learner, name in learners.items() if learner) + "."
    if has_prior(program):
        yield (
            "Logistic regressions with fewer than 20 events for each slope were shrunk by a Gaussian prior, "
            "on slopes scaled as by Gelman and others«prior»."
        )
    if (folds := max(len(part.analysis.context.folds) for part in run.parts)) > 1:
        yield f"The fits were cross-fitted in {folds} folds."


def _imputation(run: Run) -> Iterator[str]:
    program, timeline = run.cohort.program, run.cohort.program.timeline
    if run.parts[0].pooled:
        names = _joined([words(program, variable.name) for variable in timeline.variables_in(timeline.imputed)])
        is_survival = timeline.outcome.role == "event" and timeline.outcome.repeated
        yield (
            f"Assuming that they were missing at random, we imputed {names} {program.settings.imputations} times by "
            "chained equations«chained», with predictive mean matching for numbers and logistic models for categories. "
            "These models held the covariates, treatments and the outcome"
            + ", as its indicator and Nelson–Aalen cumulative hazard«hazard»" * is_survival
            + ". We pooled the estimates by Rubin's rules, with small-sample degrees of freedom«pooling»."
        )


def _inference(run: Run) -> Iterator[str]:
    program, settings = run.cohort.program, run.cohort.program.settings
    if "weight" in program.units:
        yield f"People had the sampling weight {words(program, program.units['weight'].name)}."
    if not has_intervals(run):
        return
    source = {
        "robust": "the influence curve, with a small-sample correction"
        + " that builds on Tran and others«robust»" * bool(program.contrasts and not program.timeline.openings),
        "influence": "the influence curve",
        "bootstrap": f"{settings.bootstrap:,} bootstrap replicates",
    }
    clusters = f", clustered by {words(program, program.units['cluster'].name)}" if "cluster" in program.units else ""
    yield f"Standard errors came from {source[settings.variance]}{clusters}."
    forms = interval_forms(program).replace("MOVER", "the method of variance estimates recovery (MOVER)«mover»")
    yield f"We give {literal(100 * settings.level)}% confidence intervals{forms}."
