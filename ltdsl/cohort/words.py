"""A word in a column of numbers is an error wherever it stands within a person's follow-up."""

import numpy as np

from ltdsl.compiler.timeline import COVARIATES, Node
from ltdsl.compiler.values import leaves
from ltdsl.data.binding import Binding
from ltdsl.data.errors import examples, refuse, who
from ltdsl.data.people import People
from ltdsl.util.arrays import Flags


def check_words(binding: Binding, people: People, node: Node, followed: Flags) -> None:
    """`followed` covers everyone in the table."""
    program, variable = binding.program, node.variable
    if any(criterion.value.inputs >> node.position & 1 for criterion in program.eligibility):
        followed = np.ones_like(followed)  # the word must not decide who is eligible
    definition = program.sources.definitions[node.position]
    for read in (part.leaf for part in leaves(definition, "read")):
        name = binding.names[read]
        if name not in binding.frame.words:
            continue
        rows = people.first_row if read.row is None else people.rows[:, read.row]
        among = np.flatnonzero(followed & (rows >= 0))
        words = binding.frame.words[name].gather(rows[among])
        if words.count():
            found = examples(words.drop_nulls())
            ids = who(people.ids.gather(among).filter(words.is_not_null()))
            wanted = "0 or 1" if variable.kind == "binary" and definition.op == "read" else "numbers"
            hint = "write plain numbers, without units or thousands marks, and leave a missing one empty"
            if words.str.contains(r"\d[.,]\d{3}\b").any():
                hint += "; to have a file's thousands marks read, add `set decimal = point` or `set decimal = comma`"
            if variable.kind is None and variable.role in COVARIATES:
                hint += f"; if these are levels, declare `{variable.name}: category`"
            message = f"the column `{name}` holds {wanted}, but has {found}{program.timeline.at(node)} for {ids}"
            raise refuse("wrong-type", message, variable.span, hint)
