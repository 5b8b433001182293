"""Simulated studies of two visits, each as a spec and as the arguments of a call to R's ltmle."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

import ltdsl
from tests.reference.shipped import TEXTBOOK

LINES = {
    "L": "measure L",
    "M": "measure M",
    "A": "decide A",
    "K": "decide K",  # which nobody stops
    "B": "decide B",
    "C": "censor C",
    "F": "censor F",
    "D": "competing D",
    "Y": "event Y",
    "R": "outcome R: binary",
    "Q": "outcome Q: continuous in 0..50",
}
STATIC = "regime one: A = 1\nregime zero: A = 0"
ABAR = "abar = list(c(1, 1), c(0, 0))"


class Case(NamedTuple):
    """In R, `d` is the table, and `w` and `clinic` are columns that were taken out of it."""

    visit: str  # its lines, in order
    arguments: str  # beyond the nodes, survivalOutcome and variance.method = "ic"
    spec: str
    expected: tuple  # from ltmle 1.3-0: the difference or the slope, its standard error, and that estimate by IPW
    people: int = 400
    sites: int = 3


def simulate(case, seed=0):
    rng, people = np.random.default_rng(seed), case.people
    z, site = rng.normal(size=people), rng.integers(case.sites, size=people)
    columns = {"W": z, "V": np.exp(8 + 2 * z), "S": [f"s{number:02}" for number in site]}
    columns |= {"w": rng.integers(4, size=people) / 2, "clinic": rng.integers(people // 5, size=people)}
    base = 0.3 * z + rng.normal(0, 0.3, case.sites)[site]
    followed, died, competed = np.ones(people, bool), np.zeros(people, bool), np.zeros(people, bool)
    level = treated = np.zeros(people)
    for t in (1, 2):
        for name in case.visit:
            noise, risk = rng.logistic(size=people), base + 0.5 * level - 0.5 * treated
            if name in "LM":
                value = level = risk + noise / 2
            elif name in "AK":
                value = treated = np.maximum(noise < base + 0.6 * level + treated - 0.4, treated * (name == "K"))
            else:
                value = 50 * expit(risk + noise / 2) if name == "Q" else noise < risk - 2 * (name in "CFDY")
            columns[f"{name}_{t}"] = column = np.where(followed, value, np.nan)
            # ltmle asks for these after an event.
            if name == "Y":
                column[died], column[competed] = 1, 0
                died = column == 1
            if name == "D":
                column[competed] = 1
                competed = column == 1
            if name in "CFDY":
                followed = followed & (column == 0)
    return pl.DataFrame(columns).fill_nan(None)


def run(case, table):
    """The three numbers of `expected`. G-computation has no standard error."""
    lines = ["baseline W, V, S", "each t in 1..2 {", *map(LINES.get, case.visit), "}", case.spec]
    if "msm" not in case.spec:
        lines.append("estimate one vs zero at 2")
    methods = "gcomp, ipw" if "gcomp" in case.arguments else "tmle, ipw"
    settings = {"past": "regime", "truncate": 0.01, "variance": "influence", "methods": methods, **TEXTBOOK}
    found = ltdsl.compile("\n".join(lines), settings).run(table, progress=False).estimates
    found = found.filter(term="s") if "msm" in case.spec else found.filter(measure="difference")
    return *found.remove(method="ipw").select("estimate", "se").row(0), found.filter(method="ipw")["estimate"].item()


def with_formulas(terms, expected, **sizes):
    """Every model has these terms, in which `L` is that of the visit."""
    first, second = (terms.replace("L", f"L_{t}") for t in (1, 2))
    arguments = f"""{ABAR},
        gform = c("A_1 ~ {first}", "C_1 ~ {first} + A_1", "A_2 ~ {second} + A_1", "C_2 ~ {second} + A_2"),
        Qform = c(Y_1 = "Q.kplus1 ~ {first} + A_1 * L_1", Y_2 = "Q.kplus1 ~ {second} + A_2 * L_2")"""
    spec = f"model A ~ {terms} + A[t-1]\nmodel C ~ {terms} + A\nmodel Y ~ {terms} + A * L\n{STATIC}"
    return Case("LACY", arguments, spec, expected, **sizes)


CASES = {
    "survival": Case("LACY", ABAR, STATIC, (-0.11239666, 0.05133044, -0.11704493)),
    "a large study": Case("LACY", ABAR, STATIC, (-0.12711521, 0.01448962, -0.12480068), people=8_000),
    "a binary outcome": Case("LACR", ABAR, STATIC, (-0.02918016, 0.12576700, -0.06485722)),
    "a bounded outcome": Case("LACQ", f"{ABAR}, Yrange = c(0, 50)", STATIC, (-7.89448874, 1.82766325, -9.71979405)),
    "two steps a visit": Case("LAMCY", ABAR, STATIC, (-0.15557114, 0.04064598, -0.13149188)),
    "censoring first": Case("LCAY", ABAR, STATIC, (-0.11084899, 0.04698179, -0.10822155)),
    "two decisions and two causes of censoring": Case(
        "LABCFY",
        "abar = list(c(1, 1, 1, 1), c(0, 1, 0, 1))",
        "regime one: A = 1, B = 1\nregime zero: A = 0, B = 1",
        (-0.17628881, 0.06698534, -0.13681122),
        people=1_500,
    ),
    "a rule that remembers": Case(
        "LACY",
        "abar = list(cbind(d$L_1 > 0, d$L_1 > 0 | d$L_2 > 0) * 1, matrix(0, nrow(d), 2))",
        "regime one: A = A[t-1] or L > 0\nregime zero: A = 0",
        (-0.05502753, 0.03940853, -0.05449583),
    ),
    "weights and clusters": Case(
        "LACY",
        f"{ABAR}, observation.weights = w, id = clinic",
        f"weight w\ncluster clinic\n{STATIC}",
        (-0.07832777, 0.03867741, -0.08619506),
    ),
    "g-computation": Case("LACY", f"{ABAR}, gcomp = TRUE", STATIC, (-0.12730763, None, -0.11704493)),
    "stratified": Case(
        "LACY",
        f"{ABAR}, stratify = TRUE",
        f"""set fit_on = followers
        model A ~ history by all(A[..t-1]), any(A[..t-1])
        model C ~ history by all(A[..t]), any(A[..t])
        {STATIC}""",
        (-0.08312836, 0.02931561, -0.11973058),
        people=1_500,
    ),
    "a known decision": Case(
        "LKCY",
        f"""{ABAR}, deterministic.g.function = function(data, current.node, nodes)
            if (names(data)[current.node] == "K_2") list(is.deterministic = data$K_1 %in% 1, prob1 = 1)""",
        "known K = 1 when K[t-1]\nregime one: K = 1\nregime zero: K = 0",
        (-0.12212430, 0.04471950, -0.12515739),
    ),
    "a competing event": Case(
        "LACDY",
        f"""{ABAR}, deterministic.Q.function = function(data, current.node, nodes, called.from.estimate.g) {{
            earlier <- intersect(grep("^D", names(data)), seq_len(current.node - 1))
            if (length(earlier)) list(is.deterministic = rowSums(data[earlier], na.rm = TRUE) > 0, Q.value = 0) }}""",
        STATIC,
        (-0.09574635, 0.04496918, -0.08874080),
    ),
    "a working model": Case(
        "LACY",
        """regimes = aperm(array(c(1, 1, 0, 1, 0, 0), c(2, 3, nrow(d))), c(3, 1, 2)), final.Ynodes = c("Y_1", "Y_2"),
        summary.measures = array(c(1:3, 1, 1, 1, 1:3, 2, 2, 2), c(3, 2, 2), list(NULL, c("s", "time"), NULL)),
        working.msm = "Y ~ s + time + W", msm.weights = NULL""",
        "regime start(s in 1..3): A = t >= s\nmsm Y ~ s + t + W over start",
        (0.36891890, 0.14791942, 0.38475054),
    ),
    "forty sites": with_formulas("S + W + L", (-0.10477171, 0.01606605, -0.09859231), people=6_000, sites=40),
    "a curve in a skewed covariate": with_formulas(
        "poly(V, 2) + L + I(L^2)", (-0.08472009, 0.01596554, -0.08093241), people=6_000
    ),
}
