"""A record's tables and their columns.

Every saved result has those of format 1. Mark a column that is added later with `+`: an older file lacks it, and gives
nulls. A table whose columns are all so marked may be absent, and is then empty.
"""

import polars as pl

_ESTIMAND = "measure regime reference term time"
_INTERVAL = "estimate se lower upper"
_FIT = "model after time stratum method regime horizon level subgroup fold rows"
_TARGETING = "subgroup regime time step horizon followers epsilon before after"

ASSESSMENTS = {
    "flow": "stage name people",
    "outcomes": "stage name outcomes",
    "code_lists": "+name +variable +records +people",
    "baseline": "arm variable level people missing count mean sd p25 median p75 +before +after _fewest",
    "arms": "+arm +time +people +events +mean +person_time +rate +median_follow_up +_fewest",
    "arm_flow": "+arm +stage +name +people +_fewest",
    "curves": "+subgroup +method +measure +regime +reference +time +estimate +se +lower +upper +at_risk +_fewest",
    "trial_flow": "+stage +name +person_trials +people",
    "trials": "+subgroup +trial +regime +people +events",
    "drift": "+subgroup +measure +regime +reference +term +time +people +estimate +se +lower +upper +p_value +_fewest",
    "at_risk": "time at_risk events competing censored",
    "following": "subgroup regime time following events",
    "probabilities": "subgroup model time taken people min p05 p25 median p75 p95 max outside",
    "overlap": "subgroup model taken low high people",
    "implausible": "subgroup model time people near_zero near_one surprises expected_surprises",
    "denominator_calibration": "subgroup model group people predicted observed se p_value",
    "weights": "subgroup regime time step followers effective mean mean_se truncated truncated_weight"
    " min p25 median p75 p99 max",
    "balance": "subgroup regime against time step covariate followers before after from_target se p_value p_square"
    " _fewest",
    "positivity": "subgroup regime time model people unlikely lowest",
    "overlap_drivers": "subgroup regime time step covariate people growth difference _fewest",
    "sparse_patterns": "subgroup regime time step pattern people followers expected",
    "reduced_histories": "subgroup model variable assumed times p_value p_adjusted",
    "put_back": f"subgroup model assumed mean_change p99_change {_ESTIMAND} estimate se restored",
    "outcome_calibration": "subgroup regime steps group people predicted observed se p_value",
    "residuals": "subgroup regime feature group people value residual se p_value",
    "predictions": "subgroup regime time step people min max extreme impossible beyond_followers beyond_data",
    "sparse_cells": "subgroup time step term level people events",
    "targeting": _TARGETING,
    "final_targeting": _TARGETING,
    "influential": f"subgroup method {_ESTIMAND} rank id shift shift_in_se variance_share",
    "methods": f"subgroup method {_ESTIMAND} {_INTERVAL}",
    "truncation": f"subgroup bound as_run method {_ESTIMAND} {_INTERVAL}",
    "e_values": "subgroup method regime reference time ratio approximate e_value e_value_limit",
}
TABLES = {
    "estimates": f"method {_ESTIMAND} subgroup variant {_INTERVAL} p_value df band_lower band_upper caution"
    " +against +p_interaction +outcome",
    "followers": "regime time subgroup followers events truncated truncated_weight effective",
    "exclusions": "criterion excluded remaining",
    "sample": "subgroup people rows clusters +person_trials",
    "history_weights": "min mean max",
    "timeline": "variable role repeated position time",
    "coefficients": f"{_FIT} term coefficient",
    "ensembles": f"{_FIT} learner weight risk",
    "replicates": f"replicate method {_ESTIMAND} subgroup estimate failure",
    "person_weights": "regime time subgroup weight",  # these two begin with the person's id
    "person_influence": "method regime reference term time subgroup influence",
    "term_sizes": "subgroup regime term people",
    "rarest": "name people",
    "imputed": "+variable +level +source +people +values +count +mean +sd +p25 +median +p75 +_fewest",
    "missing_information": "+subgroup +method +measure +regime +reference +term +time"
    " +within_se +between_sd +simulation_se +lost",
    **ASSESSMENTS,
}
FINDINGS = ("spec", "data", "fits", "weights", "assessments")
TEXTS = ("protocol", "assumptions", "provenance")

_TEXT = (
    "subgroup variant method measure regime reference term caution criterion variable role model stratum learner"
    " against failure name stage arm step steps covariate pattern feature id outcome source"
)
_WHOLE = (
    "fold rows replicate position people missing count at_risk events competing censored following followers excluded"
    " remaining clusters outside near_zero near_one surprises group unlikely times extreme impossible beyond_followers"
    " beyond_data person_trials rank outcomes records values _fewest"
)
_TYPES: dict[str, type[pl.DataType]] = {
    **dict.fromkeys(_TEXT.split(), pl.String),
    **dict.fromkeys(_WHOLE.split(), pl.Int64),
    **dict.fromkeys(("taken", "assumed", "as_run", "approximate", "repeated"), pl.Boolean),
}


def columns_of(table: str) -> dict[str, type[pl.DataType]]:
    """`time`, `horizon` and `trial` become whole numbers where the grid's are."""
    level = pl.Int64 if table == "sparse_cells" else pl.String
    types = _TYPES | {"level": level} | ({"after": pl.String} if TABLES[table].startswith(_FIT) else {})
    return {name: types.get(name, pl.Float64) for name in TABLES[table].replace("+", "").split()}


def required_columns(table: str) -> list[str]:
    return [name for name in TABLES[table].split() if "+" not in name]
