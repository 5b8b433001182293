"""`label` lines: the words that a reader gets in place of a name."""

from collections.abc import Iterator, Sequence

from ltdsl.compiler.findings import duplicate, refuse, unknown
from ltdsl.compiler.program import Program
from ltdsl.compiler.spec import Spec
from ltdsl.diagnostics import Span, literal
from ltdsl.syntax import nodes as n


def read_labels(spec: Spec, programs: Sequence[Program]) -> dict[str, str]:
    """By name, and a level's by `name=level`. A family's members fill in its `{parameter}`s."""
    known, labels = {*_declared(spec), *(name for program in programs for name in program.timeline.variables)}, {}
    said: dict[str, Span] = {}
    for line in spec.named(n.LabelLine, lambda line: f"label {line.name.name}").values():
        name = line.name.name
        if name not in known:
            spec.findings.add(unknown(line.name, "a variable, a feature or a regime", sorted(known)))
        if line.text:
            if (first := said.setdefault(line.text, line.span)) != line.span:
                spec.findings.add(duplicate("this label", line.span, first, "a reader could not tell the two apart"))
            labels[name] = line.text
        for level, own in line.levels:
            key = f"{name}={literal(level.value)}"
            for given, span in ((key, level.span), (f'{name} "{own.value}"', own.span)):
                if (first := said.setdefault(given, span)) != span:
                    spec.findings.add(duplicate(span.text, span, first))
            labels[key] = str(own.value)
    for name, text in labels.items():
        if text in known and text not in labels and "=" not in name:
            spec.findings.add(
                refuse("duplicate", f"this label is the name of `{text}`", said[text], "choose other words")
            )
    for regime in (regime for program in programs for regime in program.regimes.values()):
        if regime.parameters and (words := labels.get(regime.family)):
            unplaced = [literal(value) for name, value in regime.parameters if f"{{{name}}}" not in words]
            for name, value in regime.parameters:
                words = words.replace(f"{{{name}}}", literal(value))
            labels[regime.name] = words + f" ({', '.join(unplaced)})" * bool(unplaced)
    return labels


def _declared(spec: Spec) -> Iterator[str]:
    for part in n.walk(spec.statements):
        if isinstance(part, n.Item):
            yield from (name.name for name in part.names)
        elif isinstance(part, n.FeatureLine | n.RegimeLine | n.Each):
            yield part.name.name
