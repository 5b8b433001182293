"""Simulated studies with a known truth. Each module here lists its own in `SCENARIOS`."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import polars as pl


class Target(NamedTuple):
    """Which row of `Result.estimates` a true value belongs to."""

    measure: str
    regime: str | None = None
    reference: str | None = None
    term: str | None = None
    time: float | None = None
    outcome: str | None = None  # where there are several


class Scenario(NamedTuple):
    name: str
    spec: str
    draw: Callable[[int], pl.DataFrame | dict[str, pl.DataFrame]]  # from a seed: `run`'s table, or its keywords
    truth: Callable[[], dict[Target, float]]


def all_scenarios() -> dict[str, Scenario]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {scenario.name: scenario for module in modules for scenario in module.SCENARIOS}
