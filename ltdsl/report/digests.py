"""The long tables of the assessments, boiled down to what a reader takes in at once."""

import polars as pl
from polars import col

from ltdsl.results.record import HISTORY


def _mean(values: pl.Expr, weights: str) -> pl.Expr:
    return (values * col(weights)).sum() / col(weights).sum()


def balance_by_covariate(balance: pl.DataFrame) -> pl.DataFrame:
    """The absolute differences, averaged over the times by their followers, under the regime where they are largest."""
    sides = ("before", "after")
    means = balance.group_by("subgroup", "regime", "covariate", maintain_order=True).agg(
        _mean(col(side).abs(), "followers") for side in sides
    )
    worst = means.group_by("subgroup", "covariate", maintain_order=True).agg(col(sides).max())
    return worst.sort(pl.max_horizontal(sides), descending=True, maintain_order=True)


def drivers_by_covariate(drivers: pl.DataFrame) -> pl.DataFrame:
    """Each step counts by how unevenly its weights grow."""
    counted = drivers.drop_nulls("difference").with_columns(excess=col("people") * (col("growth") - 1))
    means = counted.group_by("regime", "covariate", maintain_order=True).agg(_mean(col("difference"), "excess"))
    return means.sort(col("difference").abs(), descending=True, maintain_order=True)


def final(weights: pl.DataFrame, few: float) -> pl.DataFrame:
    """Each regime's last row. An MSM's last times may hold a handful of people, who say nothing of its weights."""
    has_enough = col("followers") >= few
    is_tail = (col("regime") == HISTORY) & ~has_enough & has_enough.any().over("subgroup", "regime")
    return weights.filter(~is_tail).unique(["subgroup", "regime"], keep="last", maintain_order=True)


def largest(table: pl.DataFrame, size: pl.Expr, *keys: str) -> pl.DataFrame:
    """The first of each group's largest rows. Polars' `arg_max` may give any of them."""
    size = size.fill_nan(None).fill_null(0)
    return table.filter(size == size.max().over(keys)).unique(keys, keep="first", maintain_order=True)


def worst_positivity(positivity: pl.DataFrame) -> pl.DataFrame:
    return largest(positivity.filter(col("unlikely") > 0), col("unlikely").cast(float), "subgroup", "regime")


def targeting_by_regime(targeting: pl.DataFrame) -> pl.DataFrame:
    last = targeting.filter(col("horizon").eq_missing(col("horizon").max().over("subgroup")))
    return last.group_by("subgroup", "regime", maintain_order=True).agg(
        col("followers").last(),
        col("epsilon").sort_by(col("epsilon").abs().fill_null(0), maintain_order=True).last().alias("largest_epsilon"),
        *(pl.when(~col(side).has_nulls()).then(col(side).sum()) for side in ("before", "after")),
    )
