"""The one gate before whatever is shared: a record goes in, and one that names no person comes out.

With a threshold, nothing that comes out rests on fewer people. Other counts are rounded, or the difference of two
would give a small one away, and other numbers lose the digits from which a count could be worked out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

import polars as pl
from polars import col

from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.results.record import Lazy, Record, with_variants
from ltdsl.results.schema import TABLES

SMALL = -1  # stands for a suppressed count
ROUNDING = 5
_PRIVATE = ("person_weights", "person_influence", "term_sizes", "rarest")
_TOO_TELLING = ("coefficients", "replicates")  # a rare level's coefficient gives its outcomes away
_TOTALS = {"implausible_totals": ("implausible", "model"), "prediction_totals": ("predictions", "regime")}
# These list every subgroup, and keep their zeros. Elsewhere a zero beside a small count can say what a rare person did.
_DESCRIPTIVE = {"estimates", "followers", "following", "sample", "exclusions", "flow", "at_risk", "baseline"}
_DESCRIPTIVE |= {"arms", "arm_flow", "curves"}

# Columns, by what they hold. Any other whole number is taken for a count.
_KEYS = ("time", "horizon", "group", "times", "level", "fold", "low", "high", "bound", "position", "trial")
COUNTS = pl.selectors.integer() - pl.selectors.by_name(_KEYS, require_all=False)
_BASES = ("people", "followers", "following", "at_risk", "rows")  # a row's numbers rest on the first that it has
_LABELS = {"covariate", "term", "pattern", "stratum", "group"}  # such a row shows that someone has this value
_EXTREMES = ("min", "max", "lowest")  # each is one person's value
_LIKE_COUNTS = ("effective", "expected", "df")
_SHARES = {"truncated": ("followers", "truncated_weight"), "observed": ("people", "se", "p_value")}  # whole, and tells
_ESTIMATES = ("estimate", "lower", "upper", "band_lower", "band_upper", "restored", "predicted", "observed", "residual")
_SUMMARIES = ("mean", "sd", "p25", "median", "p75")

_NOT_ABOUT_PEOPLE = ("no-data", "out-of-memory", "missing-extra")  # errors
_IDS = re.compile(r"(?s)(?<=person|people) \(.*\)")  # to the last bracket, since an id may hold anything
_QUOTED = re.compile(r'`[^`]*`|"[^"]*"')
_TIMES = r"(?<== )[-\d.]+(?:, (?:…|[-\d.]+))*(?: \([^)]* (?:day|week|month|year)s?\))?"
_NUMBER = r"(?<![\w.])\d+(?:,\d{3})*"
_NOUNS = "person|people|followers?|events?|rows?|cases?|clusters?|records?|outcomes?|of"
_NUMBERS = re.compile(
    rf"{_QUOTED.pattern}|\((?:subgroups?|variant) .*\)|{_TIMES}|(?:under|fewer than) \d+ (?:equally|people)"  # kept
    rf"|(?P<count>{_NUMBER}(?= (?:{_NOUNS})\b)|(?:(?<= of )|(?<= of the )){_NUMBER}(?![\w%]|\.\d))"
    rf"|(?P<other>{_NUMBER}(?:[-.:/T]\d+)*(?:e[-+]?\d+)?)"
)


def disclosed(record: Record, threshold: int = 0) -> Record:
    if threshold < 0:
        raise ValueError("`suppress` is a count, 0 or more")
    return _Gate(record, threshold if threshold > 1 else 0).passed


def count_text(count: int | None, threshold: int) -> str:
    """Of a count that has passed the gate."""
    if count is None:
        return "withheld"
    return f"<{threshold}" if count == SMALL else f"{count:,}"


def disclosed_error(error: DataError, spec: str, threshold: int) -> DataError:
    """A log may be shared too."""

    def passed(found: Diagnostic) -> Diagnostic:
        hint = "run without `--suppress` for the details and the remedy"
        return found if found.code in _NOT_ABOUT_PEOPLE else _about_data(found, spec, threshold)._replace(hint=hint)

    return DataError(*map(passed, error.diagnostics))


def _about_data(found: Diagnostic, spec: str, threshold: int) -> Diagnostic:
    """Such a finding may give one person's values: in its hint, in quotes, or as any number that is no count."""
    message = _IDS.sub("", found.message)
    if threshold:
        message = _QUOTED.sub(lambda quoted: quoted[0] if _words(quoted[0]) <= _words(spec) else "`…`", message)
        message = _with_rounded_counts(message, threshold, others="…")
    hint = "`ltdsl audit` names the people, and gives the remedy"
    return Diagnostic(found.code, message, found.span, hint, found.severity)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _with_rounded_counts(message: str, threshold: int, others: str = "") -> str:
    def hidden(found: re.Match[str]) -> str:
        if not found["count"]:
            return others if others and found["other"] else found[0]
        count = pl.lit(float(found["count"].replace(",", "")))
        return count_text(round(pl.select(_rounded(count, threshold)).item()), threshold)

    return re.sub(r"(<\d+) person\b", r"\1 people", _NUMBERS.sub(hidden, message))


def _is_small(count: pl.Expr, threshold: int) -> pl.Expr:
    return count.is_between(0.5, threshold - 0.5, "left").fill_null(False)


def _rounded(count: pl.Expr, threshold: int) -> pl.Expr:
    rounded = ((count + ROUNDING // 2) // ROUNDING).clip(-(-threshold // ROUNDING)) * ROUNDING
    return pl.when(count == 0).then(0).when(_is_small(count, threshold)).then(SMALL).otherwise(rounded)


def _decimals(scale: pl.Expr) -> pl.Expr:
    """Of the largest unit that is at most half the scale."""
    return (-(scale / 2).log10().floor()).clip(0, 12)


def _to_decimals(values: pl.Expr, decimals: pl.Expr) -> pl.Expr:
    return (values * 10**decimals).round() / 10**decimals


def _totals(table: pl.DataFrame, key: str) -> pl.DataFrame:
    """Added up over the times, which cannot be done once the counts are rounded."""
    ends = [getattr(col(end), end)() for end in ("min", "max") if end in table.columns]
    counts = pl.selectors.numeric() - pl.selectors.by_name("time", "min", "max", require_all=False)
    summed = table.group_by("subgroup", key, maintain_order=True).agg(counts.sum(), *ends)
    return summed.rename({"people": "person_times"}) if table["time"].count() else summed


class _Gate:
    def __init__(self, record: Record, threshold: int) -> None:
        self._record, self._threshold = record, threshold
        self._small = partial(_is_small, threshold=threshold)
        self._variants = {name: _Gate(variant, threshold) for name, variant in record.variants.items()}

    @cached_property
    def passed(self) -> Record:
        """A table that a later release has added stays behind: nothing says what it holds."""
        record, left_out = self._record, (*_PRIVATE, *_TOO_TELLING * bool(self._threshold))
        tables = {name: partial(self._table, name) for name in (*TABLES, *_TOTALS) if name not in left_out}
        subgroups = [name for name in record.study.subgroups if name not in self._small_subgroups]
        return Record(
            replace(record.study, subgroups=subgroups),
            Lazy(tables),
            Lazy({about: partial(self._findings, about) for about in record.findings}),
            record.texts,
            {name: gate.passed for name, gate in self._variants.items()},
            self._threshold,
            {name: _Gate(outcome, self._threshold).passed for name, outcome in record.other_outcomes.items()},
        )

    def _table(self, name: str) -> pl.DataFrame:
        source, key = _TOTALS.get(name, (name, ""))
        table = self._record.tables[source].drop("id", strict=False)
        table = _totals(table, key) if key else table
        if not self._threshold or name == "timeline":
            return table
        if name == "influential":  # each row is a person
            return table.clear()
        if name != "estimates":
            return self._suppressed(name, table)
        return with_variants(self._suppressed(name, table.filter(col("variant").is_null())), self.passed.variants)

    def _suppressed(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        if "subgroup" in table.columns and name not in _DESCRIPTIVE:
            table = table.filter(~self._in_small_subgroup)
        if name == "truncation":  # the default bound is a function of the number of people
            table = table.with_columns(bound=pl.when(~col("as_run") | (col("bound") == 0)).then("bound"))
        table = table.drop(_EXTREMES, strict=False).with_columns(_few=self._rests_on_few(name, table))
        if _LABELS.intersection(table.columns) and "reference" not in table.columns:
            table = table.filter(~col("_few"))
        if "group" in table.columns:  # whose numbers would show where one is left out
            table = table.with_columns(group=pl.int_range(1, pl.len() + 1).over(table.select(col(pl.String)).columns))
        values = table.drop(*_KEYS, pl.selectors.starts_with("_"), strict=False)
        counts, numbers = (values.select(kind).columns for kind in (pl.selectors.integer(), pl.selectors.float()))
        hidden = dict.fromkeys([*numbers, *{"caution"} & {*values.columns}], col("_few"))
        hidden |= {like: col("_few") | self._small(col(like)) for like in _LIKE_COUNTS if like in numbers}
        if "p_interaction" in numbers:  # which rests on every subgroup
            hidden["p_interaction"] = (
                col("_few").any().over("method", "measure", "regime", "reference", "time", "against")
            )
        if name == "baseline":  # a difference rests on another arm too
            any_few = col("_few").any().over("variable", "level")
            hidden |= {"before": any_few, "after": any_few}
        for share, (whole, *telling) in _SHARES.items():
            if share in numbers and whole in counts:
                part = col(share) * col(whole)
                tells = self._small(part) | self._small(col(whole) - part)
                hidden |= {column: hidden[column] | tells for column in (share, *telling) if column in hidden}
        table = table.with_columns(_decimals=_decimals_of(table))
        shown = {count: self._count(name, count) for count in counts}
        shown |= {column: pl.when(~hide).then(self._coarse(name, table, column)) for column, hide in hidden.items()}
        table = table.with_columns(**shown, _decimals=pl.when(~col("_few")).then("_decimals"))
        return table.drop("_few", "_fewest", strict=False)

    def _count(self, name: str, column: str) -> pl.Expr:
        """Among few people a zero says what is true of each of them, so it is shown as small too."""
        count, few = col(column), col("_few") | (name not in _DESCRIPTIVE)
        if name == "baseline" and self._record.study.has_trials and column in ("people", "missing"):
            count = pl.when(~col("_few") | (column == "people") | (count == 0)).then(count).otherwise(1)
        elif name in ("arms", "arm_flow", "curves") and self._record.study.has_trials:
            count = pl.when(~col("_few")).then(count)  # a few people may have many person-trials
        elif name == "baseline" and column == "count":  # nor may an arm's count be told from its size
            count = pl.when(~few | self._small(count.first().over("variable", "level"))).then(count)
        elif column == "person_trials" or (
            name in ("code_lists", "imputed") and column in ("records", "values", "count")
        ):
            count = pl.when(~col("_few")).then(count)  # a few people may have many
        elif name == "baseline":
            few = self._small(count.first().over("variable"))
        return pl.when(few & (count == 0)).then(SMALL).otherwise(_rounded(count, self._threshold)).cast(pl.Int64)

    def _coarse(self, name: str, table: pl.DataFrame, column: str) -> pl.Expr:
        value = col(column)
        if column == "caution":
            return value
        if column in _LIKE_COUNTS:
            return _rounded(value.round(), self._threshold).clip(0)
        if column == "truncated" and "followers" in table.columns:  # the share of one rounded count in another
            part, whole = (_rounded(n.round(), self._threshold) for n in (value * col("followers"), col("followers")))
            value = (part / whole).fill_nan(0)
        elif column == "person_time":
            return value.round_sig_figs(3)
        elif (name, column) == ("arms", "rate"):  # of the rounded events
            value = _rounded(col("events"), self._threshold) / col("person_time").round_sig_figs(3) * value.sign()
        elif name == "baseline" and column in ("before", "after"):
            return value.round(2)
        elif column in (_SUMMARIES if name in ("baseline", "imputed") else _ESTIMATES):
            return _to_decimals(value, col("_decimals"))
        return _few_digits(value)

    def _rests_on_few(self, name: str, table: pl.DataFrame) -> pl.Expr:
        few = [self._small(pl.lit(self._record["sample"]["people"][0]))]
        few += [self._in_small_subgroup] * ("subgroup" in table.columns)
        if base := next((column for column in _BASES if column in table.columns), None):
            few.append(self._small(col(base) - (col("missing") if "missing" in table.columns else 0)))
        if "_fewest" in table.columns:
            few.append(self._small(col("_fewest")))
        if name == "baseline":  # whose first row is of everyone
            few.append(self._small(col("_fewest").first().over("variable", "level")))
        if name == "residuals":  # which add up to 0, so that the other groups' would give a small one's away
            few.append(self._small(col("people")).any().over("subgroup", "regime", "feature"))
        if name == "reduced_histories":
            few.append(pl.lit(pl.Series(map(self._is_rare, table["variable"]), dtype=pl.Boolean)))
        if "reference" in table.columns:
            few.append(pl.lit(pl.Series(map(self._is_thin, table.iter_rows(named=True)), dtype=pl.Boolean)))
        return pl.any_horizontal(few)

    @cached_property
    def _small_subgroups(self) -> list[str]:
        if not (self._threshold and any(self._record.study.subgroups)):
            return []
        return self._record["sample"].filter(self._small(col("people")))["subgroup"].drop_nulls().to_list()

    @property
    def _in_small_subgroup(self) -> pl.Expr:
        return col("subgroup").is_in(self._small_subgroups).fill_null(False)

    def _is_thin(self, row: dict[str, str | None]) -> bool:
        """Whether an estimate, times the people behind it, would give a small count away."""
        keys = [(row["subgroup"], row[side], row["time"]) for side in ("regime", "reference")]
        if first := row.get("against"):
            if first in self._small_subgroups:
                return True
            keys += [(first, *key[1:]) for key in keys]
        if "competing" in (row.get("measure") or ""):
            return any((*key, row["term"]) in self._thin for key in keys)
        is_of_thin_curve = row.get("method") == "msm" and (row["time"],) in self._thin
        is_thin_term = (row["subgroup"], row["regime"], row.get("term") or "") in self._thin
        return is_of_thin_curve or is_thin_term or any(key in self._thin for key in keys)

    @cached_property
    def _thin(self) -> set[tuple[object, ...]]:
        def small(table: pl.DataFrame, whole: str, events: pl.Expr, *keys: str) -> list[tuple[object, ...]]:
            sizes = col(whole), events, col(whole) - events
            return table.filter(pl.any_horizontal(map(self._small, sizes))).select(keys).rows()

        record, keys = self._record, ("subgroup", "regime", "time")
        own = record["estimates"].filter(col("variant").is_null())
        competing = own.filter(measure="competing_risk").join(record["followers"], keys, nulls_equal=True)
        thin = small(record["followers"], "followers", col("events"), *keys)
        thin += small(competing, "followers", (col("estimate") * col("followers")).ceil(), *keys, "term")
        thin += self._thin_terms
        if "msm" in own["method"]:
            sizes = col("at_risk"), col("events").cum_sum()
            thin += record["at_risk"].filter(pl.any_horizontal(map(self._small, sizes))).select("time").rows()
        return set(thin)

    @cached_property
    def _thin_terms(self) -> list[tuple[str | None, str | None, str]]:
        """An MSM's. Their sizes are effective ones, which can be twice or thrice that of the smallest group."""
        if not len(sizes := self._record["term_sizes"]):
            return []
        has_few_events = self._record["at_risk"].select(self._small(col("events").sum())).item()
        return [
            (subgroup, model, term)
            for subgroup, model, term, people in sizes.select("subgroup", "regime", "term", "people").rows()
            if has_few_events or people < self._threshold or (people < 3 * self._threshold and self._is_rare(term))
        ]

    @cached_property
    def _rare(self) -> list[str]:
        """The covariates that have a value which few people share."""
        return self._record["rarest"].filter(self._small(col("people")))["name"].to_list()

    def _is_rare(self, text: str) -> bool:
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in self._rare)

    @cached_property
    def _withheld(self) -> set[str]:
        """The regimes that few people follow or whose last estimate is withheld, and the terms that rest on few."""
        followers = self._record["followers"].filter(~self._in_small_subgroup)
        last = followers.filter(col("time").eq_missing(col("time").max().over("subgroup", "regime")))
        thin = [key[1] for key in last.select("subgroup", "regime", "time").rows() if key in self._thin]
        terms = (term for *_, term in self._thin_terms)
        return {*thin, *followers.filter(self._small(col("followers")))["regime"], *terms}

    def _is_telling(self, message: str) -> bool:
        quoted = [text[1:-1] for text in _QUOTED.findall(message)]
        return (
            any(name in self._withheld or self._is_rare(name) for name in quoted)
            or any(name in message for name in self._small_subgroups)
            or any(gate._is_telling(message) for name, gate in self._variants.items() if f"(variant {name})" in message)
        )

    def _findings(self, about: str) -> list[Diagnostic]:
        found: Iterable[Diagnostic] = self._record.findings[about]
        if about == "data":
            found = (_about_data(finding, self._record.study.spec.text, self._threshold) for finding in found)
        elif about != "spec":
            found = map(self._about_fits, found)
        return list(dict.fromkeys(found) if self._threshold else found)

    def _about_fits(self, found: Diagnostic) -> Diagnostic:
        """A finding about a few people would say which regime they follow, or what happened to them."""
        message = _IDS.sub("", found.message)
        if not self._threshold:
            return found._replace(message=message)
        rounded = _with_rounded_counts(message, self._threshold)
        if self._is_telling(message) or f"<{self._threshold}" in rounded:
            message = f"the details are withheld, as they bear on fewer than {self._threshold} people"
            return Diagnostic(found.code, message, None, f"see `ltdsl rule {found.code}`", found.severity)
        return found._replace(message=rounded)


def _few_digits(value: pl.Expr) -> pl.Expr:
    """Two significant digits below 1, three above, and always the whole number."""
    size = value.abs()
    coarse = pl.when(size < 1).then(value.round_sig_figs(2)).when(size < 100).then(value.round_sig_figs(3))
    return coarse.otherwise(value.round())


def _decimals_of(table: pl.DataFrame) -> pl.Expr:
    """As many as a row's uncertainty gives meaning to. Rounding then moves an estimate by under a quarter of its SE."""
    if "sd" in table.columns:
        known = (col("people") - (col("missing") if "missing" in table.columns else 0)).clip(1)
        decimals = _decimals(col("sd") / known.sqrt().clip(upper_bound=10))
        # Whole numbers have an SD of about 0.3 or more, and a mean in steps of one over their number.
        return pl.when(col("sd") >= 0.3).then(pl.min_horizontal(decimals, known.log10().floor())).otherwise(decimals)
    if "se" not in table.columns or not (values := [col(name) for name in _ESTIMATES if name in table.columns]):
        return pl.lit(None, pl.Float64)
    value, measure = values[0], col("measure") if "measure" in table.columns else pl.lit("")
    is_ratio = measure.str.contains("ratio")  # whose standard error is its logarithm's
    se = pl.when(col("se") > 0).then(col("se") * pl.when(is_ratio).then(value).otherwise(1))
    decimals = _decimals(se.fill_null(value.abs().replace(0, 1) / 20))
    return pl.when(is_ratio | (value.abs() < 1)).then(decimals.clip(2)).otherwise(decimals)
