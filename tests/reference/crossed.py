"""Studies that combine the features at random, each with a table that is a whole population. Nothing here uses ltdsl.

Saturated models are right whatever the masses are. So the side that is `right` is saturated, and the other gets a
short formula and any learner. For cross-fitting, each cluster is a copy of the population.
"""

import random

import numpy as np
import polars as pl

from tests.reference import dated
from tests.reference.population import EXITS, UNSEEN, Node, histories

OUTCOMES = {"binary": (0, 1), "continuous": (-3, 7), "continuous in -5..15": (-3, 7)}  # and their two values
WORDS = ["none", "low", "high"]


def coin(p):
    return [(1, p), (0, 1 - p)]


def tilted(odds, g):
    return odds * g / (odds * g + 1 - g)


# A family's rule, with its parameter `x` in 0, 1, 2; and what it decides, with what chance.
BINARY = {
    "x > 0": lambda x, **_: [(x > 0, 1)],
    "{sick} + x >= 2": lambda x, sick, **_: [(sick + x >= 2, 1)],
    "if x == 0 then 1 - {previous} else {sick} == x - 1": lambda x, sick, previous, **_: [
        (sick == x - 1 if x else 1 - previous, 1)
    ],
    "if x == 0 then natural else if {sick} then natural else x - 1": lambda x, sick, natural, **_: [
        (np.where(sick | (x == 0), natural, x - 1), 1)
    ],
    "if x == 1 then {sick} else natural or bernoulli(x / 4)": lambda x, sick, natural, **_: (
        [(sick, 1)] if x == 1 else coin(natural or x / 4)
    ),
    "bernoulli(0.2 + 0.2 * x + 0.3 * {sick})": lambda x, sick, **_: coin(0.2 + 0.2 * x + 0.3 * sick),
    "odds(0.5 + x)": lambda x, g, **_: coin(tilted(0.5 + x, g)),
    "natural or odds(0.5 + x)": lambda x, g, natural, **_: coin(natural or tilted(0.5 + x, g)),
    "if x == 0 then natural else {sick} + x >= 2": lambda x, sick, natural, **_: [(sick + x >= 2 if x else natural, 1)],
}
CATEGORY = {
    "if x == 0 then {0} else if x == 1 then {1} else {2}": lambda x, **_: [(x, 1)],
    "if {sick} + x >= 2 then {2} else {0}": lambda x, sick, **_: [(2 * (sick + x >= 2), 1)],
    "if natural == {0} and {sick} + x >= 2 then {1} else natural": lambda x, sick, natural, **_: [
        (natural or sick + x >= 2, 1)
    ],
    "if bernoulli(0.2 + x / 4) then {2} else natural": lambda x, natural, **_: [
        (2, 0.2 + x / 4),
        (natural, 0.8 - x / 4),
    ],
}
DOSE = {
    "if {sick} + x >= 2 and natural >= 1 then natural - 1 else natural": lambda x, sick, natural, **_: [
        (natural - (sick + x >= 2) * (natural >= 1), 1)
    ],
}
# An `among` clause, and who meets it, by their first decision.
POPULATIONS = {
    "{a} == {1}": lambda a, sick: a == 1,
    "{a} == {0}": lambda a, sick: a == 0,
    "{a} != {0} and {sick} == 1": lambda a, sick: (a != 0) & (sick == 1),
    "{a} == {0} or {sick} == 1": lambda a, sick: (a == 0) | (sick == 1),
    "{sick} == 1": lambda a, sick: sick == 1,
}
WRONG_LEARNERS = [
    *("glm", "glm", "glm", "mean", "lasso(penalty = 0.01)", "ridge", "ensemble(glm, mean)", "glm(link = cloglog)"),
    *("forest(trees = 5)", "boosting(trees = 3)"),
]


class Crossed:
    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self._choose_timeline()
        self._choose_analysis()
        self._choose_people()
        self._choose_estimands()

    def pick(self, *choices):
        return self.rng.choice(choices)

    def maybe(self, chance):
        return self.rng.random() < chance

    def _choose_timeline(self):
        pick, maybe = self.pick, self.maybe
        self.layout = pick("wide", "long", "long", "flat", "rows stop", "dated")
        is_dated = self.layout == "dated"
        self.periods = pick(1, 2, 2, 2, 2, 3) if self.layout != "rows stop" else pick(2, 2, 2, 3)
        self.grid = pick([1, 2, 3], *([[0, 6, 12]] if is_dated else [[0, 6, 18], [0.5, 1, 2]]))[: self.periods]
        self.ending = "once" if self.layout == "flat" else pick("event", "event", "event", "once", "repeated")
        self.outcome = "binary" if self.ending == "event" else pick(*OUTCOMES)
        # One extra at most keeps the saturated models small.
        is_large = self.periods == 3 or (self.ending == "repeated" and self.periods > 1)
        extra = None if is_large else pick(None, None, "s", "b", "numbers", "words", "dose")
        self.decision = extra if extra in ("numbers", "words", "dose") else "binary"
        self.absorbing = self.decision == "binary" and self.layout != "flat" and maybe(0.2)
        if (self.periods == 3 or is_dated) and self.ending == "repeated":
            self.ending = "once"

        block = [("measure", "sick"), ("decide", "a")]
        block += {"s": [("measure", "s")], "b": [("decide", "b")]}.get(extra, [])
        exits = [("censor", "c")] * (self.layout != "rows stop" and maybe(0.75))
        exits += [("competing", "d")] * (maybe(0.5) and (self.outcome == "binary" or maybe(0.1)))
        exits += [("event", "y")] * (self.ending == "event")
        if maybe(0.4):
            self.rng.shuffle(exits)
        if is_dated and not (self.ending == "event" and exits[-1][0] == "censor"):
            exits.sort(key=lambda line: line[0] != "censor")
        block += (
            exits + [("outcome", "y")] * (self.ending == "repeated") + [("censor", "c")] * (self.layout == "rows stop")
        )
        if self.layout not in ("rows stop", "dated") and ("censor", "c") in block and maybe(0.15):
            block.insert(1, block.pop(block.index(("censor", "c"))))
        if self.layout not in ("rows stop", "dated") and ("censor", "c") in block and maybe(0.25):
            block.insert(block.index(("censor", "c")), ("censor", "e"))
        self.block = block
        self.sparse = self.periods == 3 or (self.periods == 2 and extra is not None and maybe(0.6))  # `sick` comes once
        nodes = [Node("baseline", "w", 0)]
        for time in range(1, self.periods + 1):
            for role, name in block:
                is_skipped = name == "sick" and self.sparse and time > 1
                if not (is_skipped or (name == "c" and self.layout == "rows stop" and time == self.periods)):
                    nodes.append(Node(role, name, time, 3 if name == "a" and self.decision != "binary" else 2))
        self.nodes = nodes + [Node("outcome", "y", self.periods)] * (self.ending == "once")
        self.lost_if_missing = self.layout not in ("rows stop", "dated") and self.nodes[-2].name == "c" and maybe(0.3)
        self.lost_if_missing &= self.ending != "once" or self.layout == "flat"

    def _choose_analysis(self):
        pick, maybe = self.pick, self.maybe
        rules = {"binary": BINARY, "dose": DOSE}.get(self.decision, CATEGORY)
        self.rule = pick(*rules)
        self.policy = rules[self.rule]
        self.sets_b = ("decide", "b") in self.block and maybe(0.6)
        self.right = pick({"weights"}, {"outcome"}, {"weights", "outcome"}, {"weights", "outcome"})
        if "odds" in self.rule:
            self.right = self.right | {"weights"}
        if self.decision == "dose":  # no classifier is right for a dose with three values
            self.right = {"outcome"}
        self.learners = {
            side: pick(*["glm"] * 6, "glm(link = probit)", "tree") if side in self.right else pick(*WRONG_LEARNERS)
            for side in ("weights", "outcome")
        }
        methods = self.rng.sample(["tmle", "ipw", "gcomp", "sdr"], pick(1, 2, 4))
        if "link" in self.learners["outcome"] and self.outcome == "continuous":
            self.learners["outcome"] = "glm"
        self.settings = {
            "methods": ", ".join(methods),
            "truncate": pick(0, 0, "100%") if "weights" in self.right else pick(0.2, "90%", 0.01),
            "variance": pick("robust", "robust", "influence", "influence", "influence", "bootstrap"),
            "bootstrap": 3,
            "folds": pick(1, 1, 1, 2, 3),
            "fit_on": pick("all", "all", "followers"),
            "past": "regime" if maybe(0.02 if "sdr" in methods else 0.3) else "observed",
            "targeting": "covariate" if maybe(0.4 if self.periods == 1 else 0.01) else "weighted",
        }
        self.executor = pick(None, "threads", "processes")
        self.measures = []
        if maybe(0.5 if self.ending == "event" else 0.01):
            both = ["restricted_mean", "competing_risk"][: 1 + (("competing", "d") in self.block)]
            self.measures = self.rng.sample(both, pick(1, len(both)))
            self.settings["measures"] = ", ".join(self.measures)
        self.at = self.periods if self.ending != "once" and maybe(0.3) else None
        if self.at and maybe(0.3):
            self.at = 1
        self.by, self.variant = maybe(0.25), pick(None, None, None, "included", "same")
        self.msms = ["family"] * maybe(0.3)
        if "weights" in self.right and maybe(0.4):
            self.msms.insert(pick(0, 1), "hazard" if self.ending == "event" and maybe(0.9) else "history")
        self.stabilised = self.layout != "flat" and maybe(0.5) and bool({"hazard", "history"} & set(self.msms))
        self.estimates = not self.msms or bool(self.measures) or maybe(0.7)

    def _choose_estimands(self):
        """From a stream of their own, so that each seed keeps the rest of its study."""
        rng = random.Random(-1 - self.seed)
        self.among = rng.choice([*POPULATIONS]) if self.estimates and rng.random() < 0.35 else None
        if self.ending == "event" and self.estimates and rng.random() < 0.4:
            self.measures += rng.sample(["rate", "hazard_ratio"], rng.choice([1, 2]))
            self.settings["measures"] = ", ".join(self.measures)

    def _choose_people(self):
        pick, chance = self.pick, np.random.default_rng(self.seed)
        self.values = values = histories(self.nodes, self.absorbing)
        self.units = {*pick([], ["frequency"], ["weight"], ["frequency", "weight"]), *["cluster"] * self.maybe(0.3)}
        if self.layout == "dated":
            self.units.discard("frequency")
        # An early exit is one history among many, so it stands for more people.
        counts = chance.integers(1, 4, len(values)) * np.ceil(1.35 ** (values == UNSEEN).sum(axis=1) / 2).astype(int)
        history = np.arange(len(values)) if "frequency" in self.units else np.repeat(np.arange(len(values)), counts)
        n = counts if "frequency" in self.units else np.ones(len(history), int)
        weight = chance.uniform(1, 9, len(history)) if "weight" in self.units else np.ones(len(history))
        people = pl.DataFrame({"history": history, "n": n, "sampling": weight})
        for unit, column in (("frequency", "n"), ("weight", "sampling")):
            if unit in self.units and self.maybe(0.4):  # rows that count for nothing
                people = people.vstack(people.sample(3, seed=self.seed).with_columns(pl.col(column) * 0))
        if (folds := self.settings["folds"]) > 1:
            self.units.add("cluster")
            people = pl.concat([people.with_columns(clinic=copy) for copy in range(folds)])
        else:
            people = people.with_columns(clinic=chance.integers(0, 25, people.height))
        self.people = people.with_row_index("id")

    def written(self, name, time):
        return f"{name}{time}" if self.layout == "flat" and name not in ("w", "y") else name

    def product(self, node, inclusive=False, without=""):
        """A saturated formula for what comes before a node."""
        before = self.nodes[: self.nodes.index(node) + inclusive]
        past = [earlier for earlier in before if earlier.role not in EXITS and earlier.name != without]
        lasting = {"w", *["sick"] * self.sparse}
        terms = [
            self.written(earlier.name, earlier.time)
            + f"[t-{node.time - earlier.time}]"
            * (self.layout != "flat" and earlier.name not in lasting and earlier.time < node.time)
            for earlier in past
        ]
        return " * ".join(
            f"factor({term})" if earlier.name == "a" and self.decision == "dose" else term
            for earlier, term in zip(past, terms, strict=True)
        )

    def _timeline_lines(self):
        def line(role, name, time=None):
            kinds = {"binary": "", "dose": ": continuous"}
            text = f"{role} {self.written(name, time)}"
            text += kinds.get(self.decision, ": category") * (name == "a") + f": {self.outcome}" * (role == "outcome")
            text += dated.definition(self, role, name) if self.layout == "dated" else ""
            text += " when last_row" * (name == "c" and self.layout == "rows stop")
            text += " when missing(y)" * (name == "c" and self.lost_if_missing and time in (None, self.periods))
            return text + f" at {self.grid[0]}" * (name == "sick" and self.sparse and time is None)

        if self.layout == "flat":
            return [line(*node[:3]) for node in self.nodes]
        block = [f"each t in {', '.join(map(str, self.grid))} {{", *(line(*entry) for entry in self.block), "}"]
        return ["baseline w", *block, *[line("outcome", "y")] * (self.ending == "once")]

    def _model_lines(self):
        acting = [node for node in self.nodes if node.role in ("decide", "censor")]
        weights, outcome = (self.learners[side] for side in ("weights", "outcome"))
        for name, node in {self.written(node.name, node.time): node for node in acting}.items():
            form = self.pick("plain", "plain", "by", "pooled" if self.layout != "flat" else "plain")
            terms = self.product(node, without="w" * (form == "by")) if "weights" in self.right else "w"
            terms = "history" if weights == "tree" and "weights" in self.right else terms
            strata = {"by": " by w", "pooled": " by t" * ("weights" in self.right)}.get(form, "")
            yield f"model {name}{' pooled' * (form == 'pooled')} ~ {terms}{strata} using {weights}"
        last = [node for node in acting if self.nodes.index(node) < self.horizons[-1]][-1]
        terms = " + ".join({self.written(node.name, node.time): None for node in acting if node.role == "decide"})
        if "outcome" in self.right:
            terms = "history" if outcome == "tree" else self.product(last, inclusive=True)
        yield f"model y{' pooled' * self.is_pooled} ~ {terms} using {outcome}"
        # The terminal regression cannot hold what comes between a period's last step and its censoring line.
        earlier = [node for node in acting if node.time == last.time - 1]
        if "outcome" in self.right and last.name != "c" and earlier and earlier[-1].name == "c":
            at = f" at {', '.join(map(str, self.grid[: last.time - 1]))}" * (self.layout != "flat")
            step = self.written("c", earlier[-1].time) + ".late" * (self.layout == "dated") + at
            yield f"model y{' pooled' * self.is_pooled} after {step} ~ {self.product(earlier[-1])} using {outcome}"

    @property
    def horizons(self):
        return [position for position, node in enumerate(self.nodes) if node.name == "y"]

    def _rule(self, time):
        a, sick = self.written("a", time), self.written("sick", 1 if self.sparse else time)
        previous = "a[t-1]" if self.layout != "flat" else f"a{time - 1}" if time > 1 else "0"
        rule = self.rule.format(*self.levels, sick=sick, previous=previous)
        rule = f"{a} = (if {previous} then 1 else ({rule}))" if self.absorbing else f"{a} = ({rule})"
        return rule + f", {self.written('b', time)} = {a} == {sick}" * self.sets_b

    @property
    def levels(self):
        return [f'"{word}"' for word in WORDS] if self.decision == "words" else [0, 1, 2]

    @property
    def has_time_term(self):
        return len(self.horizons) > 1

    @property
    def is_pooled(self):
        return "outcome" not in self.right and self.seed % 2 == 1

    def spec(self):
        lines = [f"data {'wide by id' if self.layout in ('wide', 'flat') else 'long by id, visit'}"]
        lines = dated.header(self) if self.layout == "dated" else lines
        lines += [
            line for line in ("frequency n", "weight sampling", "cluster clinic") if line.split()[0] in self.units
        ]
        lines += [*self._timeline_lines(), *self._model_lines()]
        lines += ["known a = 1 when a[t-1]"] * (self.absorbing and self.layout != "dated")
        times = range(1, self.periods + 1) if self.layout == "flat" else [None]
        lines.append(f"regime r(x in 0, 1, 2): {', '.join(map(self._rule, times))}")
        if self.estimates:
            at = f" at {self.grid[self.at - 1]}" if self.at else ""
            first = {name: self.written(name, 1) for name in ("a", "sick")}
            among = f" among {self.among.format(*self.levels, **first)}" if self.among else ""
            lines.append(f"estimate r(1), r(2) vs r(0){at}{' by w' * self.by}{among}")
        treated = " + ".join(f"({self.written('a', time)} != {self.levels[0]})" for time in times)
        time = " + t" * self.has_time_term
        formulas = {
            "family": f"y ~ x + w{time} over r",
            "history": f"y ~ I({treated}) + w{time}",
            "hazard": f"hazard(y) ~ I({treated}) + w",
        }
        lines += [f"msm {formulas[kind]}" for kind in self.msms]
        lines += ["numerator a ~ w"] * self.stabilised
        lines += [f"set {name} = {value}" for name, value in self.settings.items()]
        variants = {"included": "include when w == 1", "same": "set level = 0.9"}
        lines += [f'variant "{self.variant}" {{\n{variants.get(self.variant)}\n}}'] * bool(self.variant)
        return "\n".join(lines) + "\n"

    def tables(self):
        """With their rows in a random order."""
        values, cells = self.values[self.people["history"].to_numpy()], {}
        for node, column in zip(self.nodes, values.T, strict=True):
            labels = OUTCOMES[self.outcome] if node.name == "y" else range(3)
            labels = WORDS if node.name == "a" and self.decision == "words" else labels
            cells[node] = pl.Series(column).replace_strict(dict(enumerate(labels)), default=None)
        w, *timed = cells
        people = self.people.drop("history").with_columns(w=cells[w])
        if self.layout == "dated":
            return dated.tables(self, people, {node: cells[node] for node in timed})
        if self.layout in ("wide", "flat"):
            suffixed = [node for node in timed if self.layout == "wide" and (node.name, self.ending) != ("y", "once")]
            names = [
                f"{node.name}_{self.grid[node.time - 1]}" if node in suffixed else self.written(node.name, node.time)
                for node in timed
            ]
            table = people.with_columns(cells[node].alias(name) for node, name in zip(timed, names, strict=True))
        else:
            visits, is_padded = [], self.layout == "long" and self.maybe(0.5)
            for time, visit in enumerate(self.grid, 1):
                now = [node for node in timed if node.time == time]
                rows = people.with_columns(*(cells[node].alias(node.name) for node in now), visit=visit)
                visits.append(rows if is_padded else rows.filter(cells[now[0]].is_not_null()))
            table = pl.concat(visits, how="diagonal_relaxed")
        return {"table": table.sample(fraction=1, shuffle=True, seed=self.seed)}
