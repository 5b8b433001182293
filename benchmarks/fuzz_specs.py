"""Mutate the project's specs, and hold the parser, the compiler, the formatter and the editor help to their promise:
every input ends in diagnostics, never in a traceback or a hang.

python benchmarks/fuzz_specs.py [--runs 20000] [--seed 0]

Each kind of failure is printed once, shrunk. Keep it in tests/syntax/test_hostile_specs.py.
"""
# ruff: noqa: E501

import argparse
import random
import re
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import ltdsl
from ltdsl.diagnostics import Source, has_errors
from ltdsl.editor.completion import completions
from ltdsl.editor.fixes import fixes
from ltdsl.editor.names import declaration_at, description
from ltdsl.lint.check import check
from ltdsl.lint.github import as_annotation
from ltdsl.syntax.layout import formatted
from ltdsl.syntax.lines import without_comments
from ltdsl.syntax.parser import parse
from ltdsl.syntax.tokens import NAMES
from ltdsl.syntax.tokens import tokens as lexed

ROOT = Path(__file__).parents[1]
PATIENCE = 20  # seconds of CPU
TOKEN = re.compile(r'"[^"\n]*"|`[^`\n]*`|[^\W\d][\w.]*|\d+(?:\.\d+)?|\.\.|[<>=!]=|\s+|.')
NUMBERS = ["0", "1", "2", "-1", "0.5", "1e308", "1e-320", "1e18", "999", "9" * 30, "1e999"]
ODD = [*"\0\r\t\f\x1b\x85\xa0\u2028\u202e\ufeff\u0301\udc80💉²٣İ{}()[]`\"'\\#%~;", '""', "`{t}`", "`{t+1}`", "`{}`", "`a b`"]  # fmt: skip
SHAPES = """@[t-#] @[t+#] @[#] @[..t] @[..] @[t-#..t] @[#..#] @[t..] @[@] @[t-@] @{1..3} (@) -@ @^# @:@ @*@ @/# @-@ @<# @=="a"
    sum(@[..t]) mean(@) min(@,@) count(@[..t-1]) last(@[t-#..t]) since(@) since_last(@>#) missing(@) coalesce(@,#) log(@)
    I(@) ns(@,#) poly(@,#) factor(@) history(#) history baseline natural bernoulli(@) odds(#) hazard(@) last_row t @()
    time_zero covered(@) first(@.date) next(@.date)""".split()  # noqa: SIM905
SHAPES += ["(if @ then @ else @)", "(@ in (#, @))", "(not @)", "(@ or @)", "(# days)", "any(@ where @ within # days)"]
CLAUSES = ["carried", "else flagged", "initially @", "initially #", "dated @", "= @", "when @", "at #", "at #..#", "by @"]  # fmt: skip
CLAUSES += [": category", ": continuous", ": continuous in #..#", "pooled", "after @", "using @", "on @", "+ @", ", @"]
LINES = """feature f = @; model @ ~ @; model @ pooled ~ @ by @; model @ after @ ~ @; known @ = @ when @; include when @
    assume @ ignores @; group g = @, @; regime r(k in #, #): @ = @; regime r: natural; estimate r by @; weight @; cluster @
    numerator @ ~ @; msm @ ~ @; msm @ ~ @ over @; variant "v" { model @ ~ @ }; measure m = @; censor c when @; set level = #
    learner l = ensemble(@, @); estimate @(#) vs @ at #; frequency @; baseline b = @; decide d = @; outcome @"""


def corpus():
    paths = [path for folder in ("specs", "examples", "tests") for path in sorted((ROOT / folder).rglob("*.ltm"))]
    pages = "".join(path.read_text(encoding="utf-8") for path in sorted((ROOT / "docs").rglob("*.md")))
    texts = [path.read_text(encoding="utf-8") for path in paths] + re.findall(r"(?ms)^```ltm\b.*?\n(.*?)^```", pages)
    return [text for text in texts if "decide" in text and not parse(Source("", text)).errors]


def mutated(texts, rng):
    """Most changes keep the syntax right, or few specs would reach the compiler."""
    text = rng.choice(texts)
    text = text if rng.random() < 0.2 else without_comments(text)
    names = [str(token) for token in lexed(text) if token.type in NAMES]

    def filled(shape, depth=0):
        def fill(hole):
            if hole[0] == "#":
                return rng.choice(NUMBERS if rng.random() < 0.3 else "0123")
            return filled(rng.choice(SHAPES), depth + 1) if rng.random() < 0.3 - depth / 10 else rng.choice(names)

        return re.sub("[@#]", fill, shape)

    for _ in range(rng.choice([1, 1, 2, 3, 5])):
        tokens, lines = TOKEN.findall(text) or [""], text.split("\n")
        at, line = rng.randrange(len(tokens)), rng.randrange(len(lines))
        alike = [i for i, token in enumerate(tokens) if token in names or token[:1].isdigit()] or [at]
        match rng.randrange(12):
            case 0 | 1 | 2 | 3:
                at = rng.choice(alike)
                same = rng.choice(SHAPES).replace("@", tokens[at], 1)
                tokens[at] = filled(
                    "#" if tokens[at][:1].isdigit() else rng.choice(["@", rng.choice(SHAPES), same, same])
                )
            case 4:
                tokens[at] = rng.choice(["", rng.choice(ODD), rng.choice(tokens), tokens[at] * 70])
            case 5:
                tokens[rng.choice(alike)] += " " + filled(rng.choice(CLAUSES))
            case 6:
                lines[line] = lines[line].partition("#")[0] + " " + filled(rng.choice(CLAUSES))
            case 7 | 8:
                lines.insert(rng.choice([line, len(lines)]), filled(rng.choice(re.split("[;\n]", LINES))))
            case 9:
                lines.insert(line, rng.choice(rng.choice([text, rng.choice(texts)]).split("\n")))
            case 10:
                lines.insert(rng.randrange(len(lines)), lines.pop(line))
            case 11:
                del lines[line]
        changed = "".join(tokens) if "".join(tokens) != text else "\n".join(lines)
        if rng.random() < 0.1 or not parse(Source("", changed)).errors:
            text = changed
    return text


def exercise(text):
    """Do all that needs no data, and say how far the spec got."""
    source = Source("fuzz.ltm", text)
    program, diagnostics, refusals = check(source)
    assert program or has_errors(diagnostics), "no program, and no error"
    for found in diagnostics:
        assert not found.span or 0 <= found.span.start <= found.span.end <= len(text)
        assert str(found).encode() and found.as_json() and "\n" not in as_annotation(found)
    edit(source, program, diagnostics)
    if parse(source).errors:
        return "did not parse"
    tidy = formatted(source)
    assert formatted(Source("fuzz.ltm", tidy)) == tidy, "formatting is not idempotent"
    if has_errors(diagnostics) or any(found.code == "malformed" for found in refusals):
        return "did not compile"
    ltdsl.compile(text).explain()
    return "compiled"


def edit(source, program, diagnostics):
    offset = random.Random(source.text.encode(errors="replace")).randint(0, len(source.text))
    completions(source.text, offset)
    if found := declaration_at(source, offset):
        description(program, *found[1:])
    for diagnostic in diagnostics[:2]:
        list(fixes(diagnostic))


def outcome(text):
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        return exercise(text)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, TimeoutError | RecursionError) else f"{place.filename}:{place.lineno}"
        return f"FAILED: {type(error).__name__} {where}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def shrunk(text, failure):
    lines = text.split("\n")
    for i in reversed(range(len(lines))):
        if "Timeout" not in failure and outcome("\n".join(lines[:i] + lines[i + 1 :])) == failure:
            del lines[i]
    return "\n".join(lines)


def give_up(*_):
    raise TimeoutError


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGVTALRM, give_up)
    texts, rng, tally, slowest = corpus(), random.Random(options.seed), Counter(), 0.0
    for _ in range(options.runs):
        text, start = mutated(texts, rng), time.process_time()
        tally[result := outcome(text)] += 1
        slowest = max(slowest, time.process_time() - start)
        if result.startswith("FAILED") and tally[result] == 1:
            print(result, repr(shrunk(text, result)), sep="\n", flush=True)
    print(dict(tally), f"slowest: {slowest:.1f} s")
    sys.exit(any(result.startswith("FAILED") for result in tally))
