"""Summaries of long stretches of time, made from blocks that all the stretches share.

Written out plainly, a running sum at each of n times would hold n² values.
"""

from collections.abc import Callable

from ltdsl.compiler.values import BLOCK, Value, Values

Blocks = dict[tuple[int, int], Value]  # by their first index and their length, a power of BLOCK
Element = Callable[[int, int | None], Value]  # at an index, falling back to a `Scope.limit`


def fold_stretch(values: Values, op: str, element: Element, indices: range, kept: Blocks, limit: int | None) -> Value:
    """`op` over the elements at `indices`. `kept` must serve this `op` and these elements alone."""

    def block(start: int, length: int, limit: int | None) -> Value:
        if (start, length) not in kept:
            kept[start, length] = made(start, length, None)
        falls_back = limit is not None and kept[start, length].inputs >> limit
        return made(start, length, limit) if falls_back else kept[start, length]

    def made(start: int, length: int, limit: int | None) -> Value:
        if length == 1:
            return element(start, limit)
        part = length // BLOCK
        return values.apply(op, *(block(first, part, limit) for first in range(start, start + length, part)))

    blocks, start = [], indices.start
    while start < indices.stop:
        length = 1
        while start % (length * BLOCK) == 0 and start + length * BLOCK <= indices.stop:
            length *= BLOCK
        blocks.append(block(start, length, limit))
        start += length
    return blocks[0] if len(blocks) == 1 < len(indices) else values.fold(op, blocks)
