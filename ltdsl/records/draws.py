"""Seeded draws that depend on the person and the period alone, never on anyone's records."""

import polars as pl

_MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_GOLDEN = 0x9E3779B97F4A7C15


def _whole(number: int) -> pl.Expr:
    return pl.lit(number % 2**64, pl.UInt64)


def uniform(counter: pl.Expr, seed: int) -> pl.Expr:
    """In [0, 1), by SplitMix64 (Steele, Lea and Flood 2014). Polars' own hash may change between its versions."""
    state = counter.cast(pl.UInt64) * _whole(_GOLDEN) + _whole((seed + 1) * _MIXERS[0][1])
    for shift, factor in _MIXERS:
        state = state.xor(state // _whole(2**shift)) * _whole(factor)
    return (state // _whole(2**11)).cast(pl.Float64) / 2**53
