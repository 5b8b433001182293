"""Time `lint` on specs that are as large as the limits allow, and on ones beyond them.

python benchmarks/large_specs.py [NAME...]
"""
# ruff: noqa: E501

import sys
import time

from ltdsl.diagnostics import Source
from ltdsl.lint.check import check


def study(times, *lines, measure="x"):
    block = f"each t in 1..{times} {{\nmeasure {measure}\ndecide a\nevent y\n}}\n"
    models = [f"model {name} ~ x + a[t-1]" + " + a" * (name == "y") for name in "ay"]
    kept = [model for model in models if not any(line.startswith(model[:8]) for line in lines)]
    return "\n".join(["baseline w", block, *kept, "regime always: a = 1\nestimate always", *lines])


def each(template, n, joiner="\n"):
    return joiner.join(template.format(i=i, before=i - 1) for i in range(1, n + 1))


# Each takes a size, and is given with the largest that is tried.
SPECS = {
    "times": (5_000, lambda n: study(n)),
    "carried": (5_000, lambda n: study(n, measure="x carried else flagged")),
    "running mean": (5_000, lambda n: study(n, "model a ~ mean(x[..t]) + sum(a[..t-1])")),
    "sliding window": (5_000, lambda n: study(n, f"model a ~ max(x[t-{n // 2}..t])")),
    "window with a baseline": (5_000, lambda n: study(n, "model a ~ sum(x[..t] < w)")),
    "window with t": (5_000, lambda n: study(n, "model a ~ sum(x[..t] * t)")),
    "nested windows": (5_000, lambda n: study(n, "model a ~ sum(x[..t] - mean(x[..t] - max(x[..t])))")),
    "since": (5_000, lambda n: study(n, "regime late: a = coalesce(since(x < 1), 0) > 3")),
    "family with a window": (5_000, lambda n: study(n, "regime low(k in 1..3): a = any(x[..t] < k)")),
    "look-ahead": (5_000, lambda n: study(n, "model a ~ max(x[..]) + sum(a[..t])")),
    "assume": (5_000, lambda n: study(n, "assume a ignores x[..t-1], a[..t-2]")),
    "history": (5_000, lambda n: study(n, "model a ~ history", "model y ~ history")),
    "window of terms": (5_000, lambda n: study(n, "model a ~ x[..t]")),
    "long formula": (4_800, lambda n: study(2, f"model a ~ {each('v{i}', n, ' + ')}", measure=f"x, v{{1..{n}}}")),
    "wide history": (1_000, lambda n: study(24, "model a ~ history(1)", measure=f"x, v{{1..{n}}}")),
    "removed terms": (4_000, lambda n: study(2, f"model a ~ v{{1..{n}}} - {each('x', n, ' - ')}", measure=f"x, v{{1..{n}}}")),
    "interactions": (1_000, lambda n: study(50, f"model a ~ {each('v{i}', n, ' * ')}", measure=f"x, v{{1..{n}}}")),
    "flagged product": (900, lambda n: study(50, f"model a ~ {each('v{i}', n, ':')}", measure=f"x, v{{1..{n}}} else flagged")),
    "long sum": (40_000, lambda n: study(24, f"feature f = {each('x', n, ' + ')}")),
    "long sum at each time": (40_000, lambda n: study(5_000, f"model a ~ I({each('x', n, ' + ')})")),
    "chain of features": (10_000, lambda n: study(5, "feature f0 = x", each("feature f{i} = f{before} + 1", n))),
    "doubling features": (28, lambda n: study(5, "feature f0 = x > 0", each("feature f{i} = if x then f{before} else f{before}", n), f"model a ~ f{n}", f"regime r: a = f{n}")),
    "brackets": (40_000, lambda n: study(5, f"feature f = {'(' * n}x{')' * n}")),
    "signs": (40_000, lambda n: study(5, f"model a ~ I({'-' * n}x)")),
    "variants": (5_000, lambda n: study(1_000, each('variant "v{i}" {{ set seed = {i} }}', n))),
    "regimes": (900, lambda n: study(200, f"regime late(k in 1..{n}): a = t > k", "estimate late vs late")),
    "models at one time": (5_000, lambda n: study(n, "model a ~ x", each("model a at {i} ~ x", n))),
    "unknown names": (9_000, lambda n: study(2, f"model a ~ u{{1..{n}}}", each("feature f{i} = u{i}", n), measure=f"x, v{{1..{n}}}")),
    "unused baselines": (4_000, lambda n: study(n, "model a ~ x").replace("baseline w", f"baseline w{{1..{n}}}")),
    "groups": (9_000, lambda n: study(2, f"group g0 = v{{1..{n}}}", each("group g{i} = g{before}", n), measure="x, g0")),
    "syntax errors": (20_000, lambda n: study(5, each("feature f{i} = ?", n))),
}  # fmt: skip


def timed(text):
    start = time.process_time()
    diagnostics = check(Source("large.ltm", text)).diagnostics
    "".join(map(str, diagnostics))
    return time.process_time() - start, sorted({found.code for found in diagnostics if found.severity == "error"})


if __name__ == "__main__":
    timed("")
    for name in sys.argv[1:] or SPECS:
        largest, spec = SPECS[name]
        results = [(size, *timed(spec(size))) for size in (largest // 4, largest)]
        print(f"{name:24}", *(f"{n:7,}: {s:5.2f} s {' '.join(codes):12}" for n, s, codes in results), flush=True)
