"""Values: expressions with every feature, window and time written out.

Equal values are one object, so they compare by identity and are computed once.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ltdsl.compiler.findings import TooLargeError
from ltdsl.compiler.operators import CHANCE, FOLDS, ON_CONSTANTS, gives_text
from ltdsl.compiler.timeline import Node
from ltdsl.util import limits

BLOCK = 16
_INLINE_SIZE = 40


class Value:
    """An operator on other values, or a leaf.

    The leaves are `constant` (a number, text or None), `cell` (a Node's observed value), `natural`
    (a Node's decision if left alone), `imputed` (what is drawn for a Node's gaps), `read` (a column
    of the table) and `present` (whether a person has a row at a time index).
    """

    __slots__ = ("depth", "inputs", "is_stochastic", "leaf", "op", "operands", "size", "text")

    def __init__(
        self, op: str, operands: tuple[Value, ...] = (), leaf: Any = None, text: bool | None = None, inputs: int = 0
    ) -> None:
        self.op, self.operands, self.leaf, self.text = op, operands, leaf, text
        self.inputs = inputs  # the nodes that it reads
        self.is_stochastic: bool = op in ("natural", *CHANCE)  # whether more than the history decides it
        self.size = self.depth = 1
        for operand in operands:
            self.inputs |= operand.inputs
            self.is_stochastic |= operand.is_stochastic
            self.size += 1 if operand.is_materialised else operand.size
            if operand.depth >= self.depth:
                self.depth = operand.depth + 1

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_materialised(self) -> bool:
        """A large value gets a column of its own, which keeps every Polars expression small."""
        return self.size > _INLINE_SIZE

    def __repr__(self) -> str:
        return f"{self.op}({self.leaf if not self.operands else '…'})"


ABSENT = Value("absent")  # reaches before the first time
INVALID = Value("invalid")  # its error has been reported


class Values:
    """Makes values, and simplifies what is already decided at compile time."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Value] = {}
        self._bundles: dict[tuple[Value, ...], Value] = {}
        self.missing = self.constant(None)
        self.zero, self.one = self.constant(0.0), self.constant(1.0)

    def __iter__(self) -> Iterator[Value]:
        return iter(list(self._made.values()))

    def leaf(self, op: str, leaf: Hashable, text: bool | None = None, inputs: int = 0) -> Value:
        if (op, leaf) not in self._made:
            self._made[op, leaf] = Value(op, (), leaf, text, inputs)
        return self._made[op, leaf]

    def constant(self, value: float | str | None) -> Value:
        if value is None or isinstance(value, str):
            return self.leaf("constant", value, None if value is None else True)
        return self.leaf("constant", float(value), False)

    def cell(self, node: Node) -> Value:
        return self._made.get(("cell", node)) or self.leaf("cell", node, _holds_text(node), 1 << node.position)

    def completed(self, node: Node, recorded: Value) -> Value:
        """What was recorded, or else what is imputed."""
        if not node.variable.item.imputed:
            return recorded
        return self.apply("carry", self.leaf("imputed", node, _holds_text(node), 1 << node.position), recorded)

    def natural(self, node: Node) -> Value:
        return self.leaf("natural", node, _holds_text(node))

    def apply(self, op: str, *operands: Value) -> Value:
        """Raises TypeError where text and numbers meet, and ArithmeticError for the likes of 1 / 0."""
        if made := self._made.get((op, operands)):
            return made
        if INVALID in operands:
            return INVALID
        text = gives_text(op, [operand.text for operand in operands])
        if len(self._made) > limits.OPERATIONS:
            message = f"written out at every time, the spec holds more than {limits.OPERATIONS:,} operations"
            raise TooLargeError(message, hint="use a coarser grid, shorter windows or fewer regimes")
        made = self._simplified(op, operands) or Value(op, operands, text=text)
        return self._made.setdefault((op, operands), made)

    def bundle(self, at_openings: tuple[Value, ...]) -> Value:
        """What is read at the opening of every nested trial. Only its operands are ever computed."""
        return self._bundles.setdefault(at_openings, Value("openings", at_openings))

    def fold(self, op: str, operands: Sequence[Value]) -> Value:
        """A summary that skips missing values, in blocks so that no operation is large."""
        while len(operands) > BLOCK:
            operands = [self.apply(op, *operands[i : i + BLOCK]) for i in range(0, len(operands), BLOCK)]
        return self.apply(op, *operands)

    def _simplified(self, op: str, operands: tuple[Value, ...]) -> Value | None:
        constants = [operand.leaf for operand in operands if operand.is_constant]
        # Written out, `in` would repeat a draw for each choice. So it waits until the draw has fallen.
        if op == "in" and not (operands[0].is_stochastic and leaves(operands[0], *CHANCE)):
            return self.apply("or", *(self.apply("==", operands[0], choice) for choice in operands[1:]))
        if op == "if" and operands[0].is_constant:
            return self.missing if constants[0] is None else operands[1 if constants[0] else 2]
        if op == "and" and 0 in constants:
            return self.zero
        if op == "or" and any(constants):
            return self.one
        if op == "missing" and (constants or ABSENT in operands):
            return self.constant(operands[0].leaf is None)
        if op in FOLDS:
            present = tuple(operand for operand in operands if operand not in (ABSENT, self.missing))
            if present != operands:
                return self.apply(op, *present)
            if len(present) == 1 and op in ("lowest", "highest", "first", "last", "carry"):
                return present[0]
        if ABSENT in operands:
            return ABSENT
        if len(constants) < len(operands) or op in CHANCE:
            return None
        return self.missing if None in constants else self.constant(_calculate(op, constants))

    def substitute(self, value: Value, replaced: dict[Value, Value], nodes: int) -> Value:
        """`value` with other values for its cells, which lie among `nodes`, and for `natural`.

        What is worked out on the way is added to `replaced`, for the next call.
        """
        if not (value.inputs & nodes or value.is_stochastic):
            return value
        if value not in replaced:
            operands = [self.substitute(operand, replaced, nodes) for operand in value.operands]
            try:
                replaced[value] = self.apply(value.op, *operands) if operands else value
            except ArithmeticError:
                replaced[value] = self.missing
        return replaced[value]


def _holds_text(node: Node) -> bool | None:
    return False if node.variable.kind in ("binary", "continuous") else None


def _calculate(op: str, constants: list[Any]) -> float | str | None:
    try:
        result: float | str | None = ON_CONSTANTS[op](*constants)
    except ValueError as error:
        raise ArithmeticError from error
    if isinstance(result, float) and not math.isfinite(result):
        raise ArithmeticError
    return result


def leaves(value: Value, *ops: str) -> list[Value]:
    """The distinct parts of a value that have one of these operators."""
    seen, waiting = {value: None}, [value]
    while waiting:
        for operand in waiting.pop().operands:
            if operand not in seen:
                seen[operand] = None
                waiting.append(operand)
    return [part for part in seen if part.op in ops]
