"""The expected values in tests/cases, with each case's spec written out in Python. Nothing here uses ltdsl.

`python -m tests.reference.expected` writes the estimates and standard errors of the rows that each expected.csv lists.
A case gives a function from a row to its estimate and influence curve. Those named `exact` hold a whole population, so
their values come from the g-formula, with no fit.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from tests.reference.estimators import Denominator, Literal, standard_error
from tests.reference.population import Node, Population, average

CASES = Path(__file__).parents[1] / "cases"
BASELINE = "age sex region severity comorbid"


def table_of(case):
    return pl.read_csv(CASES / case / "data.csv", infer_schema_length=None)


def arrays(table, baselines="", person=None, time=None):
    """The data as `Literal` takes them, with 0 after an exit. A wide table's `x_2` is x at time 2."""
    if person:
        table = table.pivot(
            time, index=[person, *baselines.split()], values=pl.exclude(person, time, *baselines.split())
        )
    data = {"w": np.zeros(len(table))}
    for column in table.iter_columns():
        name, _, t = column.name.rpartition("_")
        data[(name, int(t)) if t.isdigit() else column.name] = column.fill_null(strategy="zero").to_numpy()
    return data


def terms(text):
    """From names such as `age`, `lab`, `lab-1` for its lag, and `lab*drug`. A column of text becomes indicators."""

    def columns(d, t, term):
        if "*" in term:
            return [np.prod([columns(d, t, factor)[0] for factor in term.split("*")], axis=0)]
        if term in d and d[term].dtype == object:
            return [d[term] == level for level in np.unique(d[term])[1:]]
        name, _, lag = term.partition("-")
        return [d.get(name, d.get((name, t - int(lag or 0))))]

    return lambda d, t, last=None: [column for term in text.split() for column in columns(d, t, term)]


def block(times, **roles):
    return [(role, name, t) for t in times for name, role in roles.items()]


def literal(nodes, data, regression, settings=(), **denominators):
    models = {name: Denominator(terms(text)) for name, text in denominators.items()}
    return Literal(nodes, data, models, regression, **{"past": "regime", **dict(settings)})


def static(decision):
    return {"always": {decision: lambda d, t: 1}, "never": {decision: lambda d, t: 0}}


def contrasts(study, regimes):
    @cache
    def mean(method, regime, time):
        return study.estimate(method, regimes[regime], study.nodes[-1][2] if time is None else time)

    def of_row(row):
        first, curve = mean(row["method"], row["regime"], row["time"])
        if row["measure"] == "mean":
            return first, curve
        second, other = mean(row["method"], row["reference"], row["time"])
        if row["measure"] == "difference":
            return first - second, curve - other
        return first / second, curve / first - other / second  # a ratio's standard error is its logarithm's

    return of_row


def after_the_decision():
    data = arrays(table_of("after-the-decision"))
    data["y", 3] = data.pop("y")

    def regression(d, t, last):
        mean_lab, doses = (sum(d[name, s] for s in range(1, t + 1)) for name in ("lab", "drug"))
        return [mean_lab / t, doses, *terms("age lab*drug nausea" + "-1" * (last == "drug"))(d, t)]

    nodes = [*block((1, 2, 3), drug="decide", nausea="measure", left="censor"), ("outcome", "y", 3)]
    study = literal(nodes, data, regression, drug="age lab drug-1 nausea-1", left="lab nausea")
    return contrasts(study, static("drug"))


def competing_clustered():
    exits = {name: (pl.col("status") == name).cast(int) for name in ("moved", "died", "stroke")}
    table = table_of("competing-clustered").with_columns(**exits).drop("status")
    data = arrays(table, "clinic frail sampling", "person", "year")
    nodes = block((0, 1, 2), drug="decide", moved="censor", died="competing", stroke="event")
    settings = {"weight": data["sampling"]}
    study = literal(nodes, data, terms("frail bp drug-1 drug"), settings, drug="frail bp drug-1", moved="bp drug")
    of_row, clinic = contrasts(study, static("drug")), np.unique(data["clinic"], return_inverse=True)[1]
    return lambda row: (*of_row(row), clinic)


def end_of_study():
    data = arrays(table_of("end-of-study"), BASELINE, "id", "visit")
    nodes = [*block((1, 2, 3, 4), treat="decide", dropout="censor"), ("outcome", "y", 4)]
    past = f"{BASELINE} lab1 lab2 lab1-1 treat-1"
    study = literal(nodes, data, terms(f"{past} treat"), treat=past, dropout="sex lab1 treat")
    return contrasts(study, static("treat"))


def flat_timeline():
    data = arrays(table_of("flat-timeline"))
    data |= {(name, 1): data.pop(name) for name in ("initial", "second", "score")}
    nodes = block([1], initial="decide", marker="measure", second="decide", score="outcome")

    def regression(d, t, last):
        return terms("risk risk*risk initial" + " marker second marker*second" * (last == "second"))(d, t)

    study = literal(nodes, data, regression, {"bounds": (0, 100)}, initial="risk", second="risk initial marker")
    adaptive = {"initial": lambda d, t: 1, "second": lambda d, t: d["marker"] > 0}
    return contrasts(study, {"adaptive": adaptive, "none": dict.fromkeys(adaptive, lambda d, t: 0)})


def risk_curve(past="regime"):
    data = arrays(table_of("risk-curve"), BASELINE, "id", "visit")
    nodes = block(range(1, 6), treat="decide", dropout="censor", event="event")
    models = {"treat": f"{BASELINE} lab1 lab2 treat-1", "dropout": "lab1 treat"}
    study = literal(nodes, data, terms("age severity lab1 lab2 treat-1 treat"), {"past": past}, **models)
    when_high = {"treat": lambda d, t: (d.get(("treat", t - 1), 0) == 1) | (d["lab1", t] > 1)}
    return contrasts(study, static("treat") | {"when_high": when_high})


def observed_past():
    return risk_curve("observed")


def rows_that_stop():
    is_last = pl.col("visit") == pl.col("visit").max().over("id")
    table = table_of("rows-that-stop").with_columns(lost=(is_last & (pl.col("visit") < 4)).cast(int))
    nodes = block((1, 2, 3, 4), treat="decide", event="event", lost="censor")[:-1]
    data, past = arrays(table, "severity", "id", "visit"), "severity lab1 treat-1"
    return contrasts(literal(nodes, data, terms(f"{past} treat"), treat=past, lost="lab1 treat"), static("treat"))


def textbook_ate():
    """One clever covariate and a linear fluctuation, which has a closed form."""
    data = arrays(table_of("textbook-ate"))
    a, y = data["a"], data["y"]
    study = literal(block([1], a="decide"), data | {("a", 1): a}, None, a="x1 x2")
    x, g = study.design([a, data["x1"], data["x2"]]), study.probability["a", 1]
    beta, h = np.linalg.lstsq(x, y)[0], a / g - (1 - a) / (1 - g)
    epsilon = h @ (y - x @ beta) / (h @ h)
    effect = beta[1] + epsilon * (1 / g + 1 / (1 - g))
    return lambda row: (effect.mean(), h * (y - x @ beta - epsilon * h) + effect - effect.mean())


def msm_start_time():
    data = arrays(table_of("msm-start-time"), "sex severity", "id", "visit")
    nodes, past = block((1, 2, 3), treat="decide", dropout="censor", event="event"), "sex severity lab1 treat-1"
    study = literal(nodes, data, terms(f"{past} treat"), treat=past, dropout="lab1 treat")
    regimes = [{"treat": lambda d, t, start=start: t >= start} for start in (1, 2, 3, 4)]
    names = ["(Intercept)", "sex", "t", "exposed"]

    def working(rules, time):
        return [data["sex"], time, sum(rules["treat"](data, t) for t in range(1, time + 1))]

    fit = cache(lambda method: study.working_model(method, regimes, (1, 2, 3), working))
    return lambda row: [part[names.index(row["term"])] for part in fit(row["method"])]


def g_formula(case, decision, **regimes):
    """A regime gives the chance of treatment from the columns, the time, and the chance under the natural course."""
    table = table_of(case)
    names = table.drop("share").columns
    nodes = [Node("decide" if name.partition("_")[0] == decision else "measure", name, 0) for name in names]
    population = Population(nodes, table.select(names).to_numpy(), table["share"].to_numpy(), with_slopes=False)
    d = {name: values[:, None] for name, values in arrays(table).items()}

    def chance_of(regime, position):
        treated = regime(d, int(names[position].partition("_")[2] or 0), population.chances(position)[1])
        return np.where(population.values[:, [position]] == 1, treated, 1 - treated)

    def of_row(row):
        mass = population.under(partial(chance_of, regimes[row["regime"]]), len(nodes), weights_known=False)
        return average(table["y"].to_numpy(), mass).item(), None

    return of_row


def exact_memory():
    return g_formula("exact-memory", "drug", once_sick=lambda d, t, g: d.get(("drug", t - 1), 0) | d["sick", t])


def exact_natural_course():
    return g_formula("exact-natural-course", "a", first_only=lambda d, t, g: 1)


def exact_regimes():
    def grace(d, t, g):
        sick_by = [sum(d["sick", s] for s in range(1, time + 1)) > 0 for time in (t - 2, t)]
        return np.where((d.get(("drug", t - 1), 0) == 1) | sick_by[0], 1, sick_by[1] * g)

    return g_formula(
        *("exact-regimes", "drug"),
        grace=grace,
        lottery=lambda d, t, g: np.where(d["sick", t], 0.8, 0.3),
        nudged=lambda d, t, g: 3 * g / (3 * g + 1 - g),
        observed=lambda d, t, g: g,
    )


def expected(case):
    """The case's expected.csv, with its numbers worked out anew."""
    rows, of_row = pl.read_csv(CASES / case / "expected.csv").to_dicts(), globals()[case.replace("-", "_")]()
    for row in rows:
        row["estimate"], *curve = of_row(row)
        row["se"] = row["se"] and standard_error(*curve)
    return pl.DataFrame(rows)


if __name__ == "__main__":
    for folder in sorted(CASES.iterdir()):
        expected(folder.name).with_columns(pl.selectors.float().round_sig_figs(10)).write_csv(folder / "expected.csv")
