"""Several outcomes side by side: their estimates, and what became of their people and events."""

from collections.abc import Iterator
from functools import partial

from ltdsl.diagnostics import listing, literal
from ltdsl.report import wording
from ltdsl.report.table import NamedRow, TextTable, joined
from ltdsl.results.disclosure import count_text
from ltdsl.results.record import METHODS, Description, Record

CONTROLS = "Negative controls"
_MOST_TIMES = 3
_EVENTS = {"recorded": "Events recorded", "counted": "Counted"}


def name_of(record: Record) -> str:
    return record.study.outcome.name


def headlines(record: Record) -> Iterator[tuple[NamedRow, dict[tuple[str, str, str | None], NamedRow]]]:
    """One outcome's differences, or else means or terms, each with the rows of its time. Of many times, the last."""
    main = wording.main_method(record.tables["estimates"])
    main = main if main["time"].n_unique() <= _MOST_TIMES else wording.last_time(main)
    for _, rows in main.group_by("subgroup", "time", maintain_order=True):
        beside = {(row["measure"], row["regime"], row["reference"]): row for row in rows.to_dicts()}
        yield from ((row, beside) for row in wording.headline(rows).to_dicts())


def estimates(shown: Record) -> TextTable:
    has_variants = any(record.variants for record in shown.by_outcome.values())
    groups = [
        (record, [row for name, own in studies for row in _rows(own, name, record.study)])
        for record in shown.by_outcome.values()
        for studies in [[("(main)" if has_variants else None, record), *record.variants.items()]]
    ]
    rows = [row for _, own in groups for row in own]
    # What all the rows share is said once, in the title.
    shared = {key: rows[0][0][key] for key in rows[0][0] if len({labels.get(key) for labels, _ in rows}) == 1}
    shared = {key: text for key, text in shared.items() if text and key in ("Estimate", "Time", "Method")}
    title = ", ".join(shared.values())
    cells = [({key: text for key, text in labels.items() if key not in shared}, numbers) for labels, numbers in rows]
    table = joined(cells, title, last=("Caution",))
    return _apart(table, sum(len(own) for record, own in groups if not record.study.is_control))


def _rows(record: Record, variant: str | None, main: Description) -> Iterator[tuple[NamedRow, NamedRow]]:
    study = record.study
    interval, percent = f" ({literal(100 * study.level)}% CI)", ", %" * study.is_risk
    events = {(row["subgroup"], row["regime"], row["time"]): row["events"] for row in record["followers"].to_dicts()}
    for row, beside in headlines(record):
        if row["time"] not in study.study_times:
            continue
        time = study.study_times[row["time"]]
        when = main.when(time)
        labels = {"Outcome": name_of(record), "Variant": variant, "Subgroup": row["subgroup"]}
        labels |= {"Estimate": wording.estimand_name(row), "Time": when and f"{study.by} {when}"}
        labels["Method"] = METHODS[row["method"]]
        estimate, sides = wording.with_interval(study, row), [row["regime"], *filter(None, [row["reference"]])]
        if wording.is_term(row):
            yield labels, {wording.TERM_MEASURES[row["measure"]].capitalize() + interval: estimate}
            continue
        counts = [events.get((row["subgroup"], side, row["time"])) for side in sides]
        known = [count_text(count, record.threshold) for count in counts if count is not None]
        numbers: NamedRow = {"Events": " vs ".join(known) or None}
        mean = wording.measure_name(study, "mean").capitalize()
        if row["reference"]:
            means = [beside[key] for side in sides if (key := ("mean", side, None)) in beside]
            numbers[f"{mean}s{percent}"] = " vs ".join(wording.numbers(study, own, "estimate")[0] for own in means)
            numbers[f"Difference{', points' * study.is_risk}{interval}"] = estimate
            ratio = beside.get(("ratio", row["regime"], row["reference"]))
            numbers[f"Risk ratio{interval}"] = ratio and wording.with_interval(study, ratio)
        else:
            numbers[f"{mean}{percent}{interval}"] = estimate
        yield labels, numbers | {"Caution": row["caution"]}


def _apart(table: TextTable, first_control: int) -> TextTable:
    """With a heading above the controls, and each outcome named once."""
    rows = [[row[0] * (not at or row[0] != table.rows[at - 1][0]), *row[1:]] for at, row in enumerate(table.rows)]
    if first_control < len(rows):
        rows.insert(first_control, [f"{CONTROLS}:", *[""] * (len(table.header) - 1)])
    return table._replace(rows=rows, indented=frozenset(range(first_control + 1, len(rows))))


def flows(shown: Record) -> TextTable:
    """Each outcome has its own people at risk. Its recorded events count only while they are followed."""
    shared, rows = dict(_shared_criteria(shown)), []
    for record in shown.by_outcome.values():
        count = partial(count_text, threshold=record.threshold)
        criteria = record["exclusions"].select("criterion", "excluded").rows()[1:]
        own = "; ".join(f"{count(people)} by: {name}" for name, people in criteria if name not in shared)
        numbers = {"People analysed": count(record["sample"]["people"][0])}
        events = dict(record["outcomes"].select("stage", "outcomes").rows())
        numbers |= {heading: count(events[stage]) for stage, heading in _EVENTS.items() if stage in events}
        rows.append(({"Outcome": name_of(record), "Also left out": own or None}, numbers))
    return _apart(joined(rows), sum(not record.study.is_control for record in shown.by_outcome.values()))


def overview(shown: Record) -> list[str]:
    alike = [
        f"{count_text(people, shown.threshold)} left out by: {name}."
        for name, people in _shared_criteria(shown)
        if people or name not in shown.study.implied_criteria
    ]
    everyone = count_text(shown["exclusions"]["remaining"][0], shown.threshold)
    truncation = list({said: None for own in shown.by_outcome.values() for said in own.study.truncation})
    alike += truncation if len(truncation) < 2 else ["Each outcome's weights are truncated at a bound of its own."]
    return [
        shown.study.estimand,
        f"Likewise for {listing(list(shown.other_outcomes), 12, '')}, each with the other outcomes absent.",
        " ".join([f"{everyone} in the table.", *alike, f"Variance: {shown.study.settings['variance']}."]),
        *(f"In the table: {title}." for title in [estimates(shown).title] if title),
    ]


def footnotes(shown: Record) -> list[str]:
    cautions = " ".join(row[-1] for row in estimates(shown).rows)
    return [
        "Events are those of the regimes' followers. The intervals do not allow for the number of outcomes.",
        *(f"Caution, {name}: {meaning}." for name, meaning in shown.study.cautions.items() if name in cautions),
        "Every estimate is in `--format csv` and `result.estimates`. `--outcome NAME` shows one outcome in full.",
    ]


def _shared_criteria(shown: Record) -> list[tuple[str, int]]:
    """Those that leave out as many for every outcome."""
    first, *others = (own["exclusions"].select("criterion", "excluded").rows()[1:] for own in shown.by_outcome.values())
    return [row for row in first if all(row in other for other in others)]
