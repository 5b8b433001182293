"""Read the timeline statements into variables, and unroll them."""

from collections.abc import Iterator

from ltdsl.compiler.findings import TooLargeError, duplicate, refuse, unknown
from ltdsl.compiler.grid import grid_of, indices_of
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.timeline import COVARIATES, EXITS, INTERVENTIONS, OUTCOMES, Node, Timeline, Variable
from ltdsl.diagnostics import Label, listing
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

_KINDS = ("binary", "category", "continuous")
_KINDS_OF = {"outcome": ("binary", "continuous"), **dict.fromkeys(EXITS, ("binary",))}
_ROLES_WITH = {
    "carried": ("measure",),
    "flagged": COVARIATES,
    "imputed": COVARIATES,
    "initially": ("measure", "decide", "outcome"),
    "dated": (*COVARIATES, "decide"),
}

Groups = dict[str, tuple[n.Name, ...]]


def read_groups(spec: Spec) -> Groups:
    """Each group's members, with earlier groups written out."""
    groups: Groups = {}
    for name, group in spec.named(n.GroupLine, lambda group: group.name.name).items():
        spec.findings.spend(sum(len(groups.get(listed.name, ())) for listed in group.members), group.span)
        members = (member for listed in group.members for member in groups.get(listed.name, (listed,)))
        groups[name] = tuple({member.name: member for member in members}.values())
    return groups


def read_timeline(spec: Spec, groups: Groups) -> Timeline:
    """Raises SpecError where there is no timeline to compile the rest against."""
    block = spec.single(n.Each, "each")
    timeline = Timeline(
        grid_of(block.times) if block else (0.0,), block is not None, block.name.name if block else "t", {}, []
    )
    schedule: list[tuple[Variable, int]] = []
    index = 0
    for statement in spec.statements:
        if isinstance(statement, n.Line):
            if statement.at:
                hint = "move the line into the `each` block, or remove `at`"
                spec.findings.add(refuse("timeline", "this line happens once", statement.at.span, hint))
            schedule += [(variable, index) for variable in _declare(spec, timeline, groups, statement, False)]
        elif block and statement is block:
            schedule += _unroll(spec, timeline, groups, block)
            index = len(timeline.times) - 1

    for variable, index in [*((implied, 0) for implied in _implied(spec, timeline)), *schedule]:
        node = Node(len(timeline.nodes), variable, index)
        timeline.nodes.append(node)
        variable.nodes.append(node)
    _check_shape(spec, timeline)
    return timeline


def _unroll(spec: Spec, timeline: Timeline, groups: Groups, block: n.Each) -> list[tuple[Variable, int]]:
    at_each: list[list[Variable]] = [[] for _ in timeline.times]
    size = 0
    for statement in block.statements:
        if not isinstance(statement, n.Line):
            message = "only timeline lines stand in the `each` block"
            raise refuse("timeline", message, statement.span, "move this statement below the block")
        indices = list(range(len(timeline.times)))
        with spec.findings.collect():
            indices = indices_of(timeline.times, statement.at) if statement.at else indices
        variables = list(_declare(spec, timeline, groups, statement, True))
        size += len(variables) * len(indices)
        if size > limits.TIMELINE_VALUES:
            message = f"a timeline holds at most {limits.TIMELINE_VALUES:,} values (variables × times)"
            raise TooLargeError(message, statement.span, "use a coarser grid, or fewer variables")
        for index in indices:
            at_each[index] += variables
    return [(variable, index) for index, variables in enumerate(at_each) for variable in variables]


def _declare(spec: Spec, timeline: Timeline, groups: Groups, line: n.Line, repeated: bool) -> Iterator[Variable]:
    for item in line.items:
        names = [member for name in item.names for member in groups.get(name.name, (name,))]
        if len(timeline.variables) + len(names) > limits.NAMES:
            raise TooLargeError(f"a timeline holds at most {limits.NAMES:,} variables", item.span)
        for name in names:
            variable = Variable(name.name, line.role, name.span, item, repeated=repeated)
            variable.implied = name in spec.implied
            if first := timeline.variables.get(name.name):
                spec.findings.add(duplicate(f"`{name.name}`", name.span, first.span))
                continue
            timeline.variables[name.name] = variable
            with spec.findings.collect():
                _set_kind(variable)
            with spec.findings.collect():
                _check_clauses(variable, timeline, len(names))
            yield variable


def _set_kind(variable: Variable) -> None:
    kind = variable.item.kind
    if kind is None:
        variable.kind = None if variable.role in COVARIATES else "binary"
        return
    if kind.name.name not in _KINDS:
        raise unknown(kind.name, "a type", _KINDS)
    allowed = _KINDS_OF.get(variable.role, _KINDS)
    if kind.name.name not in allowed:
        message = f"`{variable.role}` lines cannot hold a {kind.name.name} variable"
        raise refuse("type", message, kind.name.span, f"the choices are {listing(allowed)}")
    if kind.bounds and (kind.name.name != "continuous" or kind.bounds[0] >= kind.bounds[1]):
        raise refuse("type", "these bounds cannot hold", kind.span, "write them as in `continuous in 0..100`")
    variable.kind, variable.bounds = kind.name.name, kind.bounds


def _check_clauses(variable: Variable, timeline: Timeline, names: int) -> None:
    item = variable.item
    if timeline.has_block and variable.name == timeline.clock:
        message = f"`{variable.name}` is the name of the time"
        raise refuse("duplicate", message, variable.span, "give the variable another name")
    if variable.repeated and variable.role == "baseline":
        raise refuse("timeline", "a baseline variable does not repeat", variable.span, "write `measure`")
    if item.definition and names > 1:
        raise refuse("timeline", "a definition belongs to one name", item.span, "give each name its own")
    for clause, roles in _ROLES_WITH.items():
        if getattr(item, clause) and variable.role not in roles:
            message = f"`{clause}` does not apply to `{variable.role}` lines"
            raise refuse("timeline", message, item.span, f"it applies to {listing(roles)} lines")
    if item.flagged and item.imputed:
        message = f"`{variable.name}` cannot be both flagged and imputed"
        raise refuse("timeline", message, item.span, f"keep one; a model may also hold `missing({variable.name})`")
    if (item.carried or item.initially) and not variable.repeated:
        message = f"`{variable.name}` happens once, so it has no earlier value"
        raise refuse("timeline", message, item.span, "`carried` and `initially` belong in the `each` block")
    if isinstance(initial := item.initially, n.Constant):
        fits = {"binary": initial.value in (0, 1), "continuous": isinstance(initial.value, float)}
        if not fits.get(variable.kind or "", True):
            message = f"`{variable.name}` is {variable.kind}, so it cannot be {initial.span.text}"
            raise refuse("type", message, initial.span, "give a value that it can take, or make it a `category`")


def _implied(spec: Spec, timeline: Timeline) -> list[Variable]:
    """A column that is named but not declared is known from the start, and enters no model by itself."""
    initial = {v.item.initially: v.kind for v in timeline.variables.values() if isinstance(v.item.initially, n.Name)}
    features = {feature.name.name for feature in spec.all(n.FeatureLine)}
    implied = []
    for name in [*spec.implied, *(unit.name for unit in spec.all(n.Unit)), *initial]:
        if name.name not in timeline.variables and name.name not in features:
            item = n.Item(name.span, (name,))
            implied.append(Variable(name.name, "baseline", name.span, item, initial.get(name), implied=True))
            timeline.variables[name.name] = implied[-1]
    return implied


def _check_shape(spec: Spec, timeline: Timeline) -> None:
    variables = list(timeline.variables.values())
    outcomes = [variable for variable in variables if variable.role in OUTCOMES]
    if not timeline.where("decide"):
        hint = "state the order of events, with lines such as `measure cd4`, `decide treated` and `outcome died`"
        raise refuse("timeline", "the study has no decision", spec.start, hint)
    if not outcomes:
        raise refuse("timeline", "the study has no outcome", spec.start, "add an `outcome` or `event` line")
    outcome = outcomes[0]
    for other in outcomes[1:]:
        hint = "a variant keeps the study's outcomes"  # only one that changes a group of them comes here
        spec.findings.add(refuse("variant", f"`{other.name}` is no outcome of the study", other.span, hint))
    if outcome.nodes[-1].position < timeline.first_decision.position:
        decision = Label(timeline.first_decision.variable.span, "the first decision")
        hint = "the order of the lines is the order of events"
        raise refuse("timeline", "the outcome comes before any decision", outcome.span, hint, decision)
    started = timeline.where(*INTERVENTIONS, *EXITS, *OUTCOMES)[0]
    for variable in variables:
        if variable.role == "baseline" and not variable.repeated and variable.nodes[0] > started:
            message = f"the baseline variable `{variable.name}` stands after follow-up has begun"
            hint = "move the line up, or write `measure` if it is known only here"
            begun = Label(started.variable.span, "follow-up begins here")
            spec.findings.add(refuse("timeline", message, variable.span, hint, begun))
        if variable.role == "competing" and outcome.kind != "binary":
            message = f"`{outcome.name}` is continuous, so it has no value after a competing event"
            hint = "give the outcome a value for those people, or `censor` them to estimate without that event"
            spec.findings.add(refuse("timeline", message, variable.span, hint, Label(outcome.span, "the outcome")))
