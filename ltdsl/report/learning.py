"""What a result says about its folds, its ensembles, its bootstrap and its imputations."""

import polars as pl

from ltdsl.report.table import TextTable
from ltdsl.results.record import Description, Record


def ensemble_table(result: Record) -> TextTable:
    """Each model's members: their mean weight, the range of their weights, and their mean risk, over all its fits."""
    header = ["model", "learner", "mean weight", "range", "cross-validated risk"]
    if not len(fits := result["ensembles"]):
        return TextTable(header, [], 2)
    weight = pl.col("weight")
    means = (
        fits.drop_nulls("risk")
        .group_by("model", "learner", maintain_order=True)
        .agg(weight.mean(), weight.min().alias("least"), weight.max().alias("most"), pl.col("risk").mean())
    )
    rows = [
        [model, learner, *(("", "") if mean is None else (f"{mean:.2f}", f"{least:.2f} to {most:.2f}")), f"{risk:.5g}"]
        for model, learner, mean, least, most, risk in means.rows()
    ]
    return TextTable(header, rows, 2, "Ensembles")


def sentences(study: Description) -> list[str]:
    said = []
    if (folds := sorted(study.folds))[-1] > 1:
        said.append(f"Cross-fitted in {' to '.join(map(str, sorted({folds[0], folds[-1]})))} folds.")
    if counts := study.bootstrap:
        said.append(f"{counts['replicates']:,} bootstrap replicates, of which {counts['failed']:,} failed.")
    if study.imputations:
        said.append(f"Pooled over {study.imputations} imputations; weights and fits are those of the first.")
    return said
