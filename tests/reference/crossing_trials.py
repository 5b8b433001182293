"""Random studies of nested trials, as exact populations: against their enumerated truth, and against stacking by hand.

A period is some order of: `sick`, the decision `drug`, censoring `lost`, a competing `died` and the outcome `y`. Each
depends on the latest `sick` and `drug`. A table lists every path once, with its probability as the weight. Either the
denominators or the outcome's model is right, so every doubly robust estimate must be the truth.
"""

import random
from collections import Counter, defaultdict

import numpy as np
import polars as pl

import ltdsl

TIMES = 4
ORDERS = ["sick drug lost y", "sick drug lost died y", "sick lost drug y", "sick drug y lost", "sick drug died y"]
# Each rule, and its chance of treating given `elapsed`, sick now and at the opening, the last drug and `natural`.
RULES = {
    "1": lambda k, sick, first, last, natural: 1,
    "0": lambda k, sick, first, last, natural: 0,
    "sick": lambda k, sick, first, last, natural: sick,
    "if t == trial then 1 else natural": lambda k, sick, first, last, natural: natural if k else 1,
    "if elapsed == 0 then 0 else natural": lambda k, sick, first, last, natural: natural if k else 0,
    "if elapsed < 1 then natural else 1": lambda k, sick, first, last, natural: 1 if k else natural,
    "if elapsed >= 2 or drug[t-1] then 1 else natural": lambda k, _, first, last, natural: k >= 2 or last or natural,
    "if elapsed == 0 then bernoulli(0.3) else 1": lambda k, sick, first, last, natural: 1 if k else 0.3,
    "if sick then 1 else natural": lambda k, sick, first, last, natural: sick or natural,
    "sick[trial]": lambda k, sick, first, last, natural: first,
    "natural": lambda k, sick, first, last, natural: natural,
}
CRITERIA = {
    "not any(drug[t-1..t-1])": lambda sick, last: not last,
    "sick == 0": lambda sick, last: not sick,
    "1": lambda sick, last: True,
}


POPULATIONS = {
    "drug[trial] == 1": lambda sick, drug: drug,
    "drug == 0": lambda sick, drug: not drug,
    "drug[trial] == 1 or sick == 1": lambda sick, drug: drug or sick,
    "sick == 0": lambda sick, drug: not sick,
}


class World:
    def __init__(self, seed):
        pick = self.pick = random.Random(seed)
        self.order = pick.choice(ORDERS).split()
        self.is_event, self.is_wide, self.starts = pick.random() < 0.75, pick.random() < 0.3, pick.choice([[1], [1, 2]])
        self.times = TIMES if self.is_event else TIMES - 1
        ranges = {"sick": (0.2, 0.8), "drug": (0.2, 0.8), "lost": (0.03, 0.2), "died": (0.03, 0.2), "y": (0.05, 0.4)}
        self.chance = {name: [[pick.uniform(*ranges[name]) for _ in "01"] for _ in "01"] for name in ranges}
        self.criterion, self.rules = pick.choice(list(CRITERIA)), pick.sample(list(RULES), 2)
        self.periods = pick.randint(1, self.times - 1)
        self.openings = pick.choice([range(1, self.times + 1), [1, 2], [1, 3]])
        self.counted = [opening for opening in self.openings if opening + self.periods - 1 <= self.times]
        self.by_sick = self.criterion != "sick == 0" and pick.random() < 0.2
        self.among = random.Random(-1 - seed).choice([*POPULATIONS, *[None] * 6])

    def paths(self):
        """Each one's probability, and its values by (name, time)."""
        waiting = [(1 / len(self.starts), {}, (start - 1) * len(self.order), 0, 0) for start in self.starts]
        while waiting:
            share, values, place, sick, drug = waiting.pop()
            time, name = place // len(self.order) + 1, self.order[place % len(self.order)]
            for value, chance in enumerate([1 - self.chance[name][sick][drug], self.chance[name][sick][drug]]):
                known = values | {(name, time): value}
                leaves = value and (name in ("lost", "died") or (name == "y" and self.is_event))
                if leaves or place + 1 == self.times * len(self.order):
                    yield share * chance, known
                else:
                    state = value if name == "sick" else sick, value if name == "drug" else drug
                    waiting.append((share * chance, known, place + 1, *state))

    def person_trials(self):
        for person, (share, values) in enumerate(self.paths()):
            for opening in (opening for opening in self.counted if ("drug", opening) in values):
                if CRITERIA[self.criterion](values["sick", opening], values.get(("drug", opening - 1), 0)):
                    yield person, share, values, opening

    def risk(self, rule, periods, first, sick, drug, place, outcome="y", natural=None):
        """From a place in the periods since the opening, without censoring. At a decision, `natural` may be given."""
        k, name = place // len(self.order), self.order[place % len(self.order)]
        chance = self.chance[name][sick][drug] * (name != "lost")
        if name == "drug":
            chance = chance if natural is None else natural
            chance = sum(p * RULES[rule](k, sick, first, drug, own) for own, p in enumerate([1 - chance, chance]))
        if name == "y" and k + 1 == periods:
            return chance * (outcome == "y")
        onwards = (
            [(0, drug), (1, drug)] if name == "sick" else [(sick, 0), (sick, 1)] if name == "drug" else [(sick, drug)]
        )
        no, *yes = (self.risk(rule, periods, first, *state, place + 1, outcome) for state in onwards)
        if name == "y" and not self.is_event:
            return no
        return (1 - chance) * no + chance * (yes[0] if yes else name == outcome)

    def truth(self, rule, periods, subgroup, outcome):
        shares = defaultdict(float)
        for _, share, values, opening in self.person_trials():
            sick, drug = values["sick", opening], values["drug", opening]
            if f"sick={1 - sick}" not in (subgroup or "") and (not self.among or POPULATIONS[self.among](sick, drug)):
                shares[sick, values.get(("drug", opening - 1), 0), drug] += share
        start = self.order.index("drug")
        risks = [self.risk(rule, periods, sick, sick, last, start, outcome, drug) for sick, last, drug in shares]
        return np.average(risks, weights=list(shares.values()))

    def table(self):
        rows = [
            {"id": person, "t": time, "share": share} | {name: values.get((name, time)) for name in self.order}
            for person, (share, values) in enumerate(self.paths())
            for time in range(1, self.times + 1)
            if ("sick", time) in values
        ]
        table = pl.DataFrame(rows, infer_schema_length=None)
        return table.pivot("t", index=["id", "share"], values=self.order) if self.is_wide else table

    def timeline(self, times, initially=""):
        roles = {"sick": "measure", "drug": "decide", "lost": "censor", "died": "competing"}
        roles["y"] = "event" if self.is_event else "outcome"
        lines = "\n".join(f"{roles[name]} {name}{initially * (name == 'drug')}" for name in self.order)
        return f"weight share\neach t in 1..{times} {{\n{lines}\n}}\nset truncate = 0\nset prior = none\n"

    def denominators(self, pooled):
        treatment = "drug[t-1]" if self.order[1] == "lost" else "drug"
        lost = f"model lost {pooled} ~ sick * I(coalesce({treatment}, 0))\n" * ("lost" in self.order)
        return f"model drug {pooled} ~ sick * I(coalesce(drug[t-1], 0))\n{lost}"

    def spec(self, outcome_model, has_denominators, methods):
        text = ("data wide by id\n" if self.is_wide else "data long by id, t\n") + self.timeline(self.times)
        text += f"trials at {', '.join(map(str, self.openings))}\ninclude when {self.criterion}\n"
        wrong = "model drug pooled ~ 1\n" + "model lost pooled ~ 1\n" * ("lost" in self.order)
        text += self.denominators(self.pick.choice(["", "pooled"])) if has_denominators else wrong
        text += "".join(f"regime r{number}: drug = {rule}\n" for number, rule in enumerate(self.rules))
        text += f"estimate r0 vs r1 after 1..{self.periods}{' by sick' * self.by_sick}"
        text += f" among {self.among}\n" if self.among else "\n"
        text += "set measures = restricted_mean, competing_risk\n" * (self.is_event and "died" in self.order)
        return text + f"model y {outcome_model}\nset methods = {methods}\n"


def against_truth(seed):
    """The largest error, and the spec."""
    world = World(seed)
    pick, pooled = world.pick, world.pick.choice(["", "pooled"])
    if pick.random() < 0.5 or world.order[1] == "lost":
        spec = world.spec(f"{pooled} ~ drug + {pick.choice(['t', 'sick', 'sick[trial]'])}", True, "tmle, ipw, sdr")
    else:
        terms = "sick * drug" + " * sick[trial]" * ("sick[trial]" in world.rules)
        spec = world.spec(f"{pooled} ~ {terms}", False, "tmle, gcomp, sdr")
    spec += pick.choice(["", "set variance = influence\n"])
    errors = []
    for row in (
        ltdsl.compile(spec)
        .run(world.table(), progress=False)
        .estimates.filter(pl.col("reference").is_null())
        .to_dicts()
    ):

        def risk(periods, outcome, row=row):
            return world.truth(world.rules[int(row["regime"][1])], periods, row["subgroup"], outcome)

        true = risk(row["time"], row["term"] or "y")
        if row["measure"] == "restricted_mean":
            true = sum(1 - risk(periods, "y") - risk(periods, "died") for periods in range(1, row["time"] + 1))
        errors.append(abs(row["estimate"] - true))
    return max(errors), spec


def against_stacking(seed):
    """The same with a wrong outcome model and the standard errors, against a copy of each person in every trial."""
    world = World(seed)
    world.order, world.by_sick = ORDERS[seed % 2].split(), False
    methods, settings = "tmle, gcomp, sdr", "set variance = influence\n"
    spec = world.spec("~ sick + drug", True, methods) + settings
    rows = [
        {"id": f"{person} {opening}", "person": person, "t": k + 1, "share": share}
        | {"before": values.get(("drug", opening - 1), 0)}
        | {name: values.get((name, opening + k)) for name in world.order}
        for person, share, values, opening in world.person_trials()
        for k in range(world.periods)
        if ("sick", opening + k) in values
    ]
    stacked = "data long by id, t\ncluster person\n" + world.timeline(world.periods, " initially before")
    for number, rule in enumerate(world.rules):
        stacked += f"regime r{number}: drug = {rule.replace('elapsed', '(t - 1)').replace('trial', '1')}\n"
    among = f" among {world.among.replace('trial', '1')}" if world.among else ""
    stacked += (
        f"{world.denominators('')}model y ~ sick + drug\nestimate r0 vs r1{among}\nset methods = {methods}\n{settings}"
    )
    results = [
        ltdsl.compile(text).run(table, progress=False)
        for text, table in [(spec, world.table()), (stacked, pl.DataFrame(rows, infer_schema_length=None))]
    ]
    ours, theirs = (result.estimates.filter(pl.col("measure").is_in(["mean", "difference"])) for result in results)
    # Whoever enters only a trial that is too late counts as a unit in one, and not in the other.
    units = [results[0].flow["remaining"][-1], len({row["person"] for row in rows})]
    sizes = [table["se"] * (1 - 1 / n) ** 0.5 for table, n in zip((ours, theirs), units, strict=True)]
    return max((ours["estimate"] - theirs["estimate"]).abs().max(), (sizes[0] - sizes[1]).abs().max()), spec


def cross_trials(seed):
    checks = {"nested studies": against_truth} | ({} if seed % 5 else {"against stacked trials": against_stacking})
    for check in checks.values():
        error, spec = check(seed)
        assert error < 1e-6, f"seed {seed}:\n{spec}"
    return Counter(checks.keys())
