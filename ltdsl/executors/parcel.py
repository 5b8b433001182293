"""What a worker is sent, once: the compiled study and the cohort's arrays, without ids."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from typing import Any

import cloudpickle

from ltdsl.cohort.cohort import Cohort
from ltdsl.cohort.sent import SentCohort
from ltdsl.compiler.program import Fit, Program, Regime, Step
from ltdsl.compiler.timeline import Variable
from ltdsl.compiler.values import ABSENT, INVALID, Value
from ltdsl.engine.context import Context, no_progress
from ltdsl.syntax.nodes import MsmLine

# These compare by identity, so a message must name the worker's own and never carry a copy.
_KNOWN_BY_IDENTITY = (Value, Variable, Fit, Step, Regime, Program, MsmLine)
_SINGLETONS = (ABSENT, INVALID)


class _Writer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, shared: Sequence[object], places: dict[int, int] | None = None) -> None:
        self.file = BytesIO()
        super().__init__(self.file, pickle.HIGHEST_PROTOCOL)
        self._places = places or {id(known): place for place, known in enumerate(shared)}
        self.met: dict[int, object] = {}

    def persistent_id(self, met: object) -> int | None:
        if isinstance(met, _KNOWN_BY_IDENTITY) and id(met) not in self._places:
            self.met[id(met)] = met
        return self._places.get(id(met))


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, shared: Sequence[object]) -> None:
        super().__init__(BytesIO(data))
        self._shared = shared

    def persistent_load(self, place: int) -> object:
        return self._shared[place]


class Parcel:
    """The sender's side."""

    def __init__(self, context: Context) -> None:
        program, cohort = context.program, context.cohort
        assert isinstance(cohort, Cohort)
        for value in dict.fromkeys(_in_designs(context)):
            if value and value is not ABSENT:
                cohort.array(value)
        sent = replace(context, cohort=SentCohort(cohort), progress=no_progress)
        writer = _Writer(_SINGLETONS)
        # Values go first, each after its operands, so that a long history needs no deep recursion.
        writer.dump((list(program.values), sent))
        self._shared = [*_SINGLETONS, *writer.met.values()]
        self._places = {id(known): place for place, known in enumerate(self._shared)}
        writer.dump(self._shared)
        self.data = writer.file.getvalue()

    def message(self, work: Callable[[Context, Any], Any], item: object) -> bytes:
        writer = _Writer(self._shared, self._places)
        writer.dump((work, item))
        return writer.file.getvalue()


def _in_designs(context: Context) -> Iterator[Value | None]:
    """The values that a fold's fits may read. A bootstrap needs no more than the study itself has computed."""
    program = context.program
    last = program.timeline.outcome.nodes[-1]
    for fit in (fit for fit in program.fits if fit.node < last):
        yield from (value for term in fit.terms for factor in term for value in (factor.value, factor.gap))
        if fit.variable.role == "decide":  # a continuous one is a term of its own classifier
            yield program.values.cell(fit.node)


class Opened:
    """The worker's side."""

    def __init__(self, data: bytes) -> None:
        reader = _Reader(data, _SINGLETONS)
        self._context: Context = reader.load()[1]
        self._shared: list[object] = reader.load()

    def answer(self, message: bytes) -> bytes:
        work, item = _Reader(message, self._shared).load()
        return bytes(cloudpickle.dumps(work(self._context, item)))
