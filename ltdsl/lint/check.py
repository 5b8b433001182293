"""Parse, compile and lint a spec."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ltdsl.compiler.build import build
from ltdsl.compiler.dated.model import LATE
from ltdsl.compiler.program import Program
from ltdsl.compiler.settings import as_statements
from ltdsl.diagnostics import Diagnostic, Source, has_errors
from ltdsl.lint import (
    ignored_decision,
    imputed,
    long_lag,
    look_ahead,
    miscount,
    no_effect,
    omitted_confounder,
    omitted_covariate,
    reduced_history,
    shifted_in_order,
    stale_covariate,
)
from ltdsl.lint.refusals import as_warning, refusals
from ltdsl.syntax.parser import parse

# These judge the models' terms, which mean little while a name in them is wrong.
_MODEL_RULES = (ignored_decision, omitted_covariate, stale_covariate, reduced_history, omitted_confounder)
# These wait until the spec has no error.
_ADVICE = (miscount, long_lag, shifted_in_order)


class Checked(NamedTuple):
    program: Program | None  # None where the spec is too broken to have a timeline
    diagnostics: list[Diagnostic]
    refusals: list[Diagnostic]  # the errors that stop a run, which stand among the diagnostics as warnings


def check(
    source: Source, settings: Mapping[str, object] | None = None, estimators: Mapping[str, object] | None = None
) -> Checked:
    """Every finding about a spec. `settings` override its `set` lines."""
    statements, syntax_errors, skipped = parse(source)
    program, errors = build(source, statements, as_statements(settings or {}), estimators)
    programs = program.studies if program else []
    errors += [leak for study in programs for leak in look_ahead.check(study)]
    if syntax_errors:
        # Keep what cannot be an echo of a statement that was skipped.
        lost = set(re.findall(r"[\w.]+", skipped))
        errors = syntax_errors + [
            error
            for error in errors
            if error.code == "look-ahead"
            or (error.code == "unknown-name" and error.span and error.span.text not in lost and "{" not in skipped)
        ]
    else:
        errors += [found for study in programs for found in _judge_models(study, errors)]
        errors += [found for study in programs for found in imputed.check(study)]
    refused = []
    if program and not has_errors(errors):
        refused = refusals(program)
        errors += [*map(as_warning, refused), *no_effect.check(program)]
        errors += [found for study in programs for rule in _ADVICE for found in rule.check(study)]
    # A dated censoring line's twin would repeat every finding on the line itself.
    distinct = {
        (x.code, x.span, x.message.replace(f"{LATE}`", "`")): x for x in sorted(errors, key=_is_not_twins)
    }.values()
    return Checked(program, sorted(distinct, key=lambda found: found.span.start if found.span else 0), refused)


def _is_not_twins(found: Diagnostic) -> bool:
    return f"{LATE}`" not in found.message


def _judge_models(program: Program, errors: list[Diagnostic]) -> Iterator[Diagnostic]:
    fits = [*program.denominator_at.values(), *program.regressions]
    spans = [error.span for error in errors if error.span and error.code != "look-ahead"]
    statements = [*{fit.statement for fit in fits if fit.statement}, *program.resolver.features.values()]
    if not any(line.span.start <= span.start < line.span.end for line in statements for span in spans):
        for rule in _MODEL_RULES:
            yield from rule.check(program)
