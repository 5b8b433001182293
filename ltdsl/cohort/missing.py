"""Say why a value that is needed is not there."""

import numpy as np

from ltdsl.compiler.findings import spelled
from ltdsl.compiler.timeline import COVARIATES, OUTCOMES, Node
from ltdsl.compiler.values import Value
from ltdsl.data.errors import refuse, who
from ltdsl.diagnostics import DataError, Span, listing
from ltdsl.plan.columns import Columns
from ltdsl.syntax import nodes as n
from ltdsl.util.arrays import Integers


def source_of(columns: Columns, node: Node) -> str:
    """Such as "`cd4` (column `cd4_3`) at t = 3"."""
    program, read = columns.translator.program, columns.translator.binding.columns_of([node])
    aside = f" (from {listing(read)})" if read and read != [node.name] else ""
    return f"`{node.name}`{aside}{program.timeline.at(node)}"


def missing_value(columns: Columns, node: Node, people: Integers, needed_by: str = "") -> DataError:
    name, program = node.name, columns.translator.program
    if node.role in OUTCOMES:
        hint = f"if they were lost, add `censor lost when missing({name})` just before it"
    elif node.role not in COVARIATES:
        hint = "fill it in, or add a `censor` line before it for these people"
    else:
        others = f", `{name} carried`" * node.variable.repeated + f" or `{name} else flagged`"
        hint = f"declare `{name} else imputed`{others}; in a rule, test `missing({name})` first"
        if node.variable.item.flagged:
            hint = f"`else flagged` fills only a model's terms; here, test `missing({name})` first"
        elif node.variable.item.carried:
            hint = "there is no earlier value to carry: add `else imputed`, `else flagged` or `initially …`"
        references = n.references(node.variable.item.definition) if node.variable.item.definition else ()
        read = (program.timeline.variables.get(n.name_of(reference).name) for reference in references)
        if source := next((own for own in read if own and own.item.imputed), None):
            hint = f"to make it from the imputed `{source.name}`, write `feature {name} = …` instead"
    if node.variable.repeated and (columns.cells.first_index[people] > node.index).all():
        hint = "their data begin later: read only recent values, as `history(0)` does, "
        hint += f"or ask for the history, as in `include when not missing({spelled(name)}[t-1])`"
    if node.variable.implied:
        hint = "fill it in, or leave these people out with `include`"
        if name not in (unit.name for unit in program.units.values()):
            hint = f"declare `baseline {name} else imputed`; or {hint}"
    message = f"{source_of(columns, node)} is missing for {who(columns.cells.ids.gather(people))}"
    binding = columns.translator.binding
    for column in (column for column in binding.columns_of([node]) if column in binding.frame.blanked):
        message += f", as `{column}` holds {listing(binding.frame.blanked[column])}"
        if node.variable.item.definition:
            hint += f'; if it means "none of these", write `coalesce({spelled(column)}, "none")` for the column'
    return refuse("missing-value", message + f", and {needed_by} needs it" * bool(needed_by), node.variable.span, hint)


def unusable(columns: Columns, value: Value, people: Integers, what: str, needed_by: str, span: Span) -> DataError:
    """The error for people whose value is missing or not finite: an input's, or the expression's own."""
    program = columns.translator.program
    for node in program.timeline.members(value.inputs):
        cell = columns.series(program.values.cell(node))
        absent = people[people < len(cell)]
        absent = absent[cell.gather(absent).is_null().to_numpy()]
        if len(absent):
            return missing_value(columns, node, absent, needed_by)
    last = next(program.timeline.members(value.inputs), None)
    when = program.timeline.at(last) if last else ""
    ids = columns.cells.ids.gather(np.unique(people))
    message = f"`{what}` has no finite value{when} for {who(ids)}, and {needed_by} needs one"
    hint = "look for a division by 0, the log of 0, or `since` or a summary of nothing; use `if` or `coalesce` there"
    return refuse("undefined-value", message, span, hint)
