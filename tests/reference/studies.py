"""Random studies: a timeline, expressions as tuples, and a table for them. Nothing here uses ltdsl."""

import random
from dataclasses import dataclass

import polars as pl

EXITS = ("censor", "competing", "event")
SUMMARIES = ("sum", "mean", "min", "max", "first", "last", "any", "all", "count")


@dataclass
class Line:
    role: str
    name: str
    at: list[int]  # indices into the grid
    carried: bool = False
    flagged: bool = False
    initially: float | str | None = None
    derived: bool = False  # from the column `raw`


class RandomStudy:
    def __init__(self, seed, people=24):
        self.rng = rng = random.Random(seed)
        self.times = rng.choice([[1, 2, 3], [0, 1, 2, 3], [0, 3, 12, 13], [0.5, 1, 1.5]])
        every = list(range(len(self.times)))

        def sometimes():
            return sorted(rng.sample(every, 2)) if rng.random() < 0.4 else every

        self.lines = [
            Line("measure", "x", every, rng.random() < 0.5, rng.random() < 0.3, rng.choice([None, None, 2.0, "x_pre"])),
            Line("measure", "z", sometimes(), carried=rng.random() < 0.3),
            Line("measure", "high", every, derived=True),
            Line("decide", "a", sometimes(), initially=rng.choice([None, None, None, 1.0])),
            Line("censor", "c", every),
            Line("competing", "d", every),
        ]
        rng.shuffle(self.lines)
        self.lines.insert(rng.randint([line.name for line in self.lines].index("a") + 1, 6), Line("event", "y", every))
        self.line = {line.name: line for line in self.lines}
        self.nodes = [(line.name, index) for index in every for line in self.lines if index in line.at]
        self.features = {}
        self.people = [self.person(number) for number in range(people)]

    def draw(self, name):
        if self.line[name].role in EXITS:
            return int(self.rng.random() < 0.06)
        if name == "a":
            return self.rng.randint(0, 1)
        return None if self.rng.random() < 0.2 else self.rng.randint(-4, 8) / 2

    def person(self, number):
        """What stands after an exit is filled in too, and must be ignored."""
        baseline = {"id": number, "w": self.rng.randint(0, 4), "x_pre": self.draw("x")}
        return self.with_single_exits(baseline | {(name, index): self.draw(name) for name, index in self.nodes})

    def with_single_exits(self, person):
        """Two exits on one row would be refused."""
        for index in range(len(self.times)):
            exits = [(line.name, index) for line in self.lines if line.role in EXITS and person[line.name, index]]
            person = person | dict.fromkeys(exits[1:], 0)
        return person

    def expression(self, depth, lags, inside=None):
        """`lags` are the offsets from now that a reference may have. `inside` is an enclosing window's."""
        rng = self.rng
        names = ["x", "x", "z", "high", "a", "a", *self.features]
        kind = rng.choice(["binary", "binary", "if", "call", "summary", "summary", "since"]) if depth else "leaf"
        if kind == "leaf" or (inside and kind in ("summary", "since")):
            if inside and rng.random() < 0.5:
                return ("window", rng.choice(names), *inside)
            fixed = [("at", rng.choice(names), rng.randrange(len(self.times)))] * (max(lags) > 0)
            lagged = [("lag", rng.choice(names), rng.choice(lags))] * 6
            return rng.choice([("number", rng.randint(0, 3)), ("w",), ("t",), *fixed, *lagged])

        def part():
            return self.expression(rng.randrange(depth), lags, inside)

        if kind == "binary":
            return (rng.choice(["+", "-", "*", "<", ">=", "==", "and", "or"]), part(), part())
        if kind == "if":
            return ("if", part(), part(), part())
        if kind == "call":
            function = rng.choice(["abs", "not", "missing", "coalesce", "least"])
            return (function, *(part() for _ in range(1 + (function in ("coalesce", "least")))))
        if kind == "since":
            return (rng.choice(["since", "since_last"]), (">=", part(), ("number", 1)))
        end = rng.choice(lags)
        ends = (rng.choice([None, end - 1, end - 2]), end)
        window = ("window", rng.choice(names), *ends)
        if rng.random() < 0.6:
            window = (rng.choice(["+", "<", "coalesce"]), window, self.expression(depth - 1, lags, ends))
        return (rng.choice(SUMMARIES), window)

    def text(self, expression):
        op, *parts = expression
        if op in ("number", "w", "t"):
            return str(parts[0]) if parts else op
        if op in ("lag", "at"):
            return f"{parts[0]}[{f't{parts[1]:+}' if op == 'lag' else self.times[parts[1]]}]"
        if op == "window":
            is_whole = parts[1] is None or (-parts[1] >= len(self.times) and self.times[1] - self.times[0] != 1)
            return f"{parts[0]}[{'' if is_whole else f't{parts[1]:+}'}..t{parts[2]:+}]"
        texts = list(map(self.text, parts))
        if op == "if":
            return "(if {} then {} else {})".format(*texts)
        if op == "count":  # of a bare condition, it would be refused
            return f"count(0 + {texts[0]})"
        if op == "not":
            return f"(not {texts[0]})"
        if op in ("and", "or") or not op[0].isalpha():
            return f"({texts[0]} {op} {texts[1]})"
        return f"{'min' if op == 'least' else op}({', '.join(texts)})"

    def spec(self, long, *statements):
        lines = [f"data {'long by id, visit' if long else 'wide by id'}", "baseline w"]
        lines.append(f"each t in {', '.join(map(str, self.times))} {{")
        for line in self.lines:
            clauses = [line.role, line.name, "= raw > 1" * line.derived, "carried" * line.carried]
            clauses += ["else flagged" * line.flagged, f"initially {line.initially}" * bool(line.initially)]
            sparse = len(line.at) < len(self.times)
            lines.append(" ".join([*clauses, f"at {', '.join(str(self.times[i]) for i in line.at)}" * sparse]))
        features = [f"feature {name} = {self.text(expression)}" for name, expression in self.features.items()]
        return "\n".join([*lines, "}", *features, *statements, ""])

    def table(self, long, people=None):
        """With its rows and columns in a random order."""
        rows = []
        for person in people or self.people:
            baseline = {name: person[name] for name in ("id", "w", "x_pre")}
            cells = [("raw" if name == "high" else name, self.times[i], person[name, i]) for name, i in self.nodes]
            if long:
                rows += [baseline | {"visit": t} | {n: v for n, at, v in cells if at == t} for t in self.times]
            else:
                rows.append(baseline | {f"{name}_{time}": value for name, time, value in cells})
        self.rng.shuffle(rows)
        table = pl.DataFrame(rows, infer_schema_length=None)
        return table.select(self.rng.sample(table.columns, table.width))

    def exit(self, person):
        """The position of the node that ends this person's follow-up."""
        ends = (p for p, node in enumerate(self.nodes) if self.line[node[0]].role in EXITS and person[node] == 1)
        return next(ends, len(self.nodes))
