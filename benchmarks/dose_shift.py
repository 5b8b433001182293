"""Time a dose shift against R's lmtp, and families of 20 regimes against families of two.

    python benchmarks/dose_shift.py [--people N] [--times K] [--no-lmtp]

Each time is that of the estimator's call, with the table in memory: ours is the best of three, with its checks.
"""

import argparse
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cohort
import polars as pl
from scenarios.regimes import WORLDS, World, simulate

import ltdsl

SHIFT = 0.2
FAMILIES = {
    "thresholds": ("odds", "a[t-1] or l > x"),
    "grace periods": ("odds", "if a[t-1] then 1 else if l < x then 0 else if l > x + 1 then 1 else natural"),
    "odds": ("odds", "odds(1 + x)"),
    "dose shifts": ("dose-shift", "natural + x / 4"),
}


def family(decision: str, rule: str, members: int) -> str:
    values = ", ".join(f"{(i + 1) / (members + 1):.3f}" for i in range(members))
    return f"regime ruled(x in {values}): {decision} = ({rule})\nestimate ruled"


def end_study(rule: str, members: int) -> ltdsl.Study:
    """The models of speed.py's workload `end`, whose decision is `treat` and whose first lab value is `lab1`."""
    models = (Path(__file__).parent / "workloads" / "end.ltm").read_text().split("regime ")[0]
    return ltdsl.compile(models + family("treat", rule.replace("a[", "treat[").replace(" l ", " lab1 "), members))


def study(world: World, rule: str, members: int) -> ltdsl.Study:
    return ltdsl.compile(f"""
baseline w
each t in 1..{world.times} {{\nmeasure l\ndecide a: {world.kind}\n}}
outcome y: binary
model a ~ history(1)
model y ~ history(1)
{family("a", rule, members)}
set truncate = 0
""")


def seconds(compiled: ltdsl.Study, table: pl.DataFrame) -> float:
    return min(timeit.repeat(lambda: compiled.run(table, progress=False), number=1, repeat=3))


def against_lmtp(world: World) -> None:
    table, compiled = pl.DataFrame(simulate(world, 1)), study(world, f"natural + {SHIFT}", 1)
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(path := Path(folder) / "cohort.csv")
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), str(path), str(world.times), str(SHIFT)]
        theirs, estimate, se = map(float, subprocess.check_output(command, text=True).split())
    ours, row = seconds(compiled, table), compiled.run(table).estimates.row(0, named=True)
    print(f"lmtp   {theirs:7.3f} s   {estimate:.5f} (se {se:.5f})")
    print(f"ltdsl  {ours:7.3f} s   {row['estimate']:.5f} (se {row['se']:.5f})   {theirs / ours:.0f} times as fast")


def twenty_against_two(label: str, of_size: Callable[[int], ltdsl.Study], table: pl.DataFrame) -> None:
    two, twenty = (seconds(of_size(members), table) for members in (2, 20))
    print(f"{label:24} two {two:.3f} s, twenty {twenty:.3f} s: {twenty / two:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--people", type=int, default=20_000)
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--no-lmtp", action="store_true")
    options = parser.parse_args()
    worlds = {name: world._replace(n=options.people, times=options.times) for name, world in WORLDS.items()}
    if not options.no_lmtp:
        against_lmtp(worlds["dose-shift"])
    end = cohort.simulate(100_000, 10, 1, survival=False)
    for label, (name, rule) in FAMILIES.items():
        twenty_against_two(label, partial(study, worlds[name], rule), pl.DataFrame(simulate(worlds[name], 1)))
        if worlds[name].kind == "binary":
            twenty_against_two(f"{label}, on `end`", partial(end_study, rule), end)


if __name__ == "__main__":
    main()
