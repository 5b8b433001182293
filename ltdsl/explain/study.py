"""`ltdsl explain`: the timeline, what each decision may know, every fit's terms, and the Polars plan."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from textwrap import fill, indent

from ltdsl.assess.imputed import imputation_in_words
from ltdsl.compiler.program import Fit, Program
from ltdsl.compiler.terms import Term, term_label
from ltdsl.compiler.timeline import COVARIATES, INTERVENTIONS, Node, Variable
from ltdsl.compiler.values import leaves
from ltdsl.diagnostics import literal, printable
from ltdsl.explain.cuts import cuts
from ltdsl.explain.plan_text import plan_text

_BINDINGS = 100  # of one variable, beyond which the pattern is plain


def explain(program: Program) -> str:
    sections = {
        "Timeline": _timeline(program),
        "Cuts": map(_wrapped, cuts(program.records)) if program.records else (),
        "Code lists": (_wrapped(codes.line.span.one_line) for codes in program.code_lists),
        "Imputation": map(_wrapped, imputation_in_words(program)),
        "Features": (_wrapped(" ".join(line.span.text.split()[1:])) for line in program.resolver.features.values()),
        "Known at each decision and censoring line": _availability(program),
        "Denominators": _fits(program, program.denominator_at.values()),
        "Numerators": _fits(program, (fit for pool in program.numerators for fit in pool)),
        "Outcome regressions, in the order of the backward pass": _fits(program, reversed(program.regressions)),
        "Regimes": _regimes(program),
        "Labels": (f"{name}: {words}" for name, words in program.labels.items()),
        "Target populations": _populations(program),
        "Outcomes, each studied with the others absent": _outcomes(program),
        "Variants": _variants(program),
        "Trials": _trials(program),
        "Polars plan": () if program.timeline.openings else plan_text(program),
    }
    parts = [printable(program.title)] if program.title else []
    for title, lines in sections.items():
        if body := "\n".join(printable(line) for entry in lines for line in entry.split("\n")):
            parts.append(f"{title}\n{indent(body, '  ')}")
    return "\n\n".join(parts)


def _outcomes(program: Program) -> Iterator[str]:
    """How each differs from the first, which the other sections show."""
    outcomes = program.by_outcome
    shared = set.intersection(*({criterion.name for criterion in own.eligibility} for own in outcomes.values()))
    for name, own in outcomes.items() if len(outcomes) > 1 or program.is_control else ():
        item = own.timeline.outcome.item
        yield _wrapped((item.span.one_line if item.definition else name) + ": a negative control" * own.is_control)
        lines = [f"include: {criterion.name}" for criterion in own.eligibility if criterion.name not in shared]
        lines += ["as in the sections above"] if own is program else _fits(own, reversed(own.regressions))
        yield from (indent(line, "  ") for line in lines)


def _variants(program: Program) -> Iterator[str]:
    lines: dict[str, None] = {}
    for variant, own in (pair for outcome in program.by_outcome.values() for pair in outcome.variants.items()):
        lines |= {_wrapped(f"{variant.name}: {' '.join(line.span.text.split())}"): None for line in variant.statements}
        if own.in_study:
            timeline = own.timeline
            times = (node.index for contrast in own.contrasts for node in contrast.horizons)
            grid = f"each {timeline.clock} in {_grid(timeline.times)}"
            lines[_wrapped(f"{variant.name}: {grid}{timeline.when(times, ', with estimates at ')}")] = None
    return iter(lines)


def _wrapped(text: str) -> str:
    return fill(text, 108, subsequent_indent="      ", break_long_words=False, break_on_hyphens=False)


def _timeline(program: Program) -> Iterator[str]:
    timeline = program.timeline
    variables = sorted(program.shown, key=lambda variable: not variable.implied)
    width = max(len(variable.name) for variable in variables)
    for repeated, run in groupby(variables, lambda variable: variable.repeated):
        if repeated:
            yield f"each {timeline.clock} in {_grid(timeline.times)}"
        for variable in run:
            facts = [variable.kind or "type from the data", _binding(program, variable)]
            if variable.bounds:
                facts[0] += f" in {literal(variable.bounds[0])}..{literal(variable.bounds[1])}"
            if variable.repeated and len(variable.nodes) < len(timeline.times):
                facts.append("only" + timeline.at(*variable.nodes))
            facts += ["carried"] * variable.item.carried + ["else flagged"] * variable.item.flagged
            facts += ["else imputed"] * variable.item.imputed
            facts += [f"initially {variable.item.initially.span.text}"] if variable.item.initially else []
            head = f"{'  ' * repeated + variable.role:<12}{variable.name:<{width}}  "
            yield head + fill("; ".join(facts), 80, break_long_words=False).replace("\n", "\n" + " " * len(head))
    for criterion in program.eligibility:
        wording = criterion.name if program.records else criterion.span.text
        when = "at each opening" if timeline.openings else f"just before {timeline.label(timeline.entry)}"
        yield f"include, judged {when}: {wording}"


def _trials(program: Program) -> Iterator[str]:
    timeline = program.timeline
    if timeline.openings:
        yield f"one opens just before {timeline.first_decision.name}{timeline.at(*timeline.openings)}"
    for regime, course in ((regime, program.courses[regime]) for regime in program.asked if program.courses):
        first, *_, last = (moves[0].step.nodes[0].index - course.openings[0].index for moves in course.stages * 2)
        fits = "one outcome regression for each `elapsed`, over all trials"
        if course.pooled_from < len(course.stages):
            since = course.stages[course.pooled_from][0].step.nodes[0].index - course.openings[0].index
            fits = "pooled outcome regressions" + f" from `elapsed` = {since}, and one for each before" * (
                since > first
            )
        yield _wrapped(f"{regime.name}: to `elapsed` = {last} in the trials{timeline.at(*course.openings)}; {fits}")


def _grid(times: tuple[float, ...]) -> str:
    steps = {round(later - earlier, 12) for earlier, later in pairwise(times)}
    if len(steps) != 1:
        return ", ".join(map(literal, times))
    return f"{literal(times[0])}..{literal(times[-1])}" + f" step {literal(min(steps))}" * (steps != {1})


def _binding(program: Program, variable: Variable) -> str:
    reads = (read for node in variable.nodes for read in leaves(program.sources.definitions[node.position], "read"))
    columns = list({read.leaf.candidates: None for read in reads})
    names = [candidates[0] for candidates in columns]
    if len(names) > _BINDINGS:
        names[_BINDINGS - 1 : -1] = ["…"]
    source = f"column{'s' * (len(names) > 1)} {', '.join(names)}" if names else "no column"
    if columns and len(columns[0]) > 1:
        source += f" (or spelt like {' or '.join(columns[0][1:])})"
    definition = variable.item.definition
    if definition and program.records:
        return " ".join(definition.span.text.split())
    if definition is None:
        return source
    return " ".join(definition.span.text.split()) + f", from {source}" * bool(names)


def _grouped(program: Program, nodes: Iterable[Node], describe: Callable[[Node], tuple[str, str]]) -> Iterator[str]:
    """One line for all the times that are described alike."""
    alike: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        alike.setdefault(describe(node), []).append(node)
    for (head, body), members in alike.items():
        yield _wrapped(f"{head}{program.timeline.at(*members)}{body}")


def _availability(program: Program) -> Iterator[str]:
    timeline = program.timeline
    history = [v for v in program.shown if v.role in (*COVARIATES, "decide", "outcome")]

    def known(node: Node) -> tuple[str, str]:
        names = []
        for variable in history:
            if latest := variable.latest_before(node.position):
                lag = "" if latest == variable.latest(node.index) else "-1"
                names.append(f"{variable.name}[..t{lag}]" if variable.repeated else variable.name)
        return node.name, f": {', '.join(names) or 'nothing'}"

    return _grouped(program, sorted(timeline.where(*INTERVENTIONS), key=lambda node: node.variable.nodes[0]), known)


def _fits(program: Program, fits: Iterable[Fit]) -> Iterator[str]:
    by_node = {fit.node: fit for fit in fits}

    def formula(node: Node) -> tuple[str, str]:
        fit = by_node[node]
        pooled = bool(fit.statement and fit.statement.pooled)
        head = fit.variable.name + " pooled" * pooled + f" after {node.name}" * (node.variable is not fit.variable)
        body = " ~ " + (" + ".join(_compressed(fit.terms, node.index)) or "1")
        body += f" by {', '.join(by.name for by in fit.by)}" * bool(fit.by)
        body += f" using {fit.learner.name}" * (fit.learner.name != "glm")
        return head, body + "".join(f", except where {' '.join(known.condition.name.split())}" for known in fit.known)

    first = {variable: number for number, variable in enumerate(dict.fromkeys(f.variable for f in by_node.values()))}
    return _grouped(program, sorted(by_node, key=lambda node: first[by_node[node].variable]), formula)


def _compressed(terms: tuple[Term, ...], now: int) -> Iterator[str]:
    """The terms' labels, with three or more consecutive lags of a name as one window."""

    def run(numbered: tuple[int, Term]) -> object:
        number, (factor, *others) = numbered
        return number if others or factor.index is None else (factor.name, factor.wrapper, factor.index - number)

    for _, members in groupby(enumerate(terms), run):
        lags = [term for _, term in members]
        if len(lags) < 3:
            yield from (term_label(term, now) for term in lags)
        else:
            (first,), (last,) = lags[0], lags[-1]
            start, end = (f"t{(f.index or 0) - now:+}".removesuffix("+0") for f in (first, last))
            yield first.wrapper.format(f"{first.name}[{start * ((first.index or 0) > 0)}..{end}]")


def _populations(program: Program) -> Iterator[str]:
    first = program.timeline.first_decision
    for among in {asked.among.name: asked.among for asked in program.contrasts if asked.among}.values():
        how = "only its followers are weighted"
        if program.reads_first_decision(among):
            how = f"a follower's weight begins at their chance of being in it, by the model for {first.name}"
        yield _wrapped(f"among {among.name}: every model is fitted on everyone, and {how}")


def _regimes(program: Program) -> Iterator[str]:
    for _, family in groupby(program.regimes.values(), lambda regime: regime.family):
        members = list(family)
        rules = {
            f"{node.name} = {' '.join(rule.name.split())}": None for m in members for node, rule in m.rules.items()
        }
        yield _wrapped(f"{', '.join(member.name for member in members)}: {', '.join(rules) or 'natural'}")
