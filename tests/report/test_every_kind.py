"""The report of each kind of study holds its own estimate, and the parts that it needs."""

import html
from pathlib import Path

import pytest

import ltdsl

SPECS = Path(__file__).parents[2] / "specs"
PARTS = {
    "categorical-decision": ["Probability of", " = "],
    "dose-shift": ["Final weights", "Probability of dose > "],
    "subgroups-and-clusters": ["People are clustered by", "Subgroup"],
    "msm-family": ["gives, on the log odds scale, a coefficient of", "Coefficient, by truncation"],
    "msm-hazard": [
        "Hazard ratio (95% CI)",
        "IPW, with these models",
        "observed history",
        "This study fits none",
        "Balance at each time",
    ],
    "restricted-mean": ["Difference in restricted mean"],
    "variants": ["The variants", "The estimates under each variant"],
}


@pytest.mark.parametrize("name", PARTS)
def test_its_report(name, tmp_path, monkeypatch):
    monkeypatch.setattr("ltdsl.report.page.inline_svg", lambda *_: "")  # drawing takes most of the time
    result = ltdsl.load(SPECS / f"{name}.ltm").run()
    result.report(tmp_path / "report.html")
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert [part for part in PARTS[name] if part not in page] == []
    assert "None<" not in page
    assert ">nan" not in page
    # What is run again, unchanged, gives the result's own number.
    again = result.assess.truncation.filter("as_run").row(-1, named=True)
    keys = {key: again[key] for key in ("subgroup", "method", "measure", "regime", "reference", "term", "time")}
    own = next(row for row in result.estimates.to_dicts() if keys.items() <= row.items())
    assert again["estimate"] == pytest.approx(own["estimate"], abs=1e-6)
