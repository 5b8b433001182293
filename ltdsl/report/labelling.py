"""A record with the spec's labels in place of its names, for the page and the figures."""

import re
from dataclasses import replace
from functools import partial

import polars as pl

from ltdsl.diagnostics import Diagnostic, literal
from ltdsl.results.record import Description, Lazy, Record

_TIME = r"\[[-\d.]+\]"
_NAMED = (
    "regime",
    "reference",
    "against",
    "arm",
    "subgroup",
    "variable",
    "covariate",
    "model",
    "step",
    "term",
    "feature",
)


def in_words(study: Description, text: str) -> str:
    """Of a name, or of such text as `sex=F, ldl[1] > 3`."""
    if not (labels := study.labels):
        return text

    def replaced(found: re.Match[str]) -> str:
        name, time, equals, level = found.groups("")
        words = labels.get(f"{name}={level}")
        time = " at entry" if time == f"[{literal(study.times[0].time)}]" else time
        return labels.get(name, name) + time + (f": {words}" if words else equals + level)

    names = "|".join(map(re.escape, sorted({key.partition("=")[0] for key in labels}, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])({names})(?![\w.])(\[[^\]]*\])?(?:( ?==? ?)([^,]+))?", replaced, text)


def labelled(shown: Record) -> Record:
    study, labels, words = shown.study, shown.study.labels, partial(in_words, shown.study)

    def table(name: str) -> pl.DataFrame:
        rows = shown.tables[name]
        if name == "baseline":  # all of which is of entry
            columns = ["arm", "variable"] if _has_one_time(rows["variable"]) else ["arm"]
            rows = rows.with_columns(pl.col(columns).str.replace(_TIME, ""))
        if name in ("baseline", "imputed"):
            level = pl.format("{}={}", "variable", "level").replace_strict(labels, default=pl.col("level"))
            stay_apart = (level.n_unique() == pl.col("level").n_unique()).over("variable")
            rows = rows.with_columns(level=pl.when(stay_apart).then(level).otherwise("level"))
        elif "stage" in rows.columns:  # whose criteria are in words already
            rows = rows.with_columns(pl.col("name").replace(labels))
        columns = [column for column in _NAMED if rows.schema.get(column) == pl.String and labels]
        return rows.with_columns(
            rows[c].replace({text: words(text) for text in rows[c].drop_nulls().unique()}) for c in columns
        )

    def finding(found: Diagnostic) -> Diagnostic:
        message = re.sub(r"(?<=`)[^` ]+(?=`)", lambda name: words(name[0]), found.message)
        message = re.sub(rf"{re.escape(study.clock)} = [-\d.,… ]+ \(([^)]* {study.unit}s?)\)", r"\1", message)
        return found._replace(message=message, hint=found.hint.replace(".late`", "`"))

    return replace(
        shown,
        study=replace(
            study,
            regimes=list(map(words, study.regimes)),
            subgroups=[name and words(name) for name in study.subgroups],
            outcome=replace(study.outcome, name=words(study.outcome.name)),
        ),
        other_outcomes={words(name): labelled(other) for name, other in shown.other_outcomes.items()},
        variants={name: labelled(variant) for name, variant in shown.variants.items()},
        tables=Lazy({name: partial(table, name) for name in shown.tables}),
        findings=Lazy(
            {
                key: partial(lambda key: list(dict.fromkeys(map(finding, shown.findings[key]))), key)
                for key in shown.findings
            }
        ),
    )


def _has_one_time(variables: pl.Series) -> bool:
    return variables.str.replace(_TIME, "").n_unique() == variables.n_unique()
