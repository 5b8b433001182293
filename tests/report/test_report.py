"""One study with hostile names, through the shell, the page, the files and a browser."""

import hashlib
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import ltdsl
from ltdsl.cli import main
from ltdsl.results.disclosure import SMALL, disclosed

SPEC = """study "<script>document.title='run'</script> & co"
data "table.csv" long by id, visit
baseline site: category, `$\\frac<b>x$` else flagged
include "<img src=x>" when `$\\frac<b>x$` < 2.2 or missing(`$\\frac<b>x$`)
each t in 1..3 {
    measure lab
    decide  drug
    event   died
    censor  lost when last_row
}
model drug ~ baseline + lab
regime always: drug = 1
regime never:  drug = 0
estimate always vs never
"""
RARE = "=cmd|' /C calc'!A0</td>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng, n = tmp_path_factory.mktemp("report"), np.random.default_rng(1), 400
    person = np.repeat(np.arange(n), 3)
    lab, x = rng.normal(size=3 * n), rng.normal(size=n)
    x[:2] = np.nan
    table = pl.DataFrame(
        {
            "id": [f"NHS(77{number:04})" for number in person],
            "visit": np.tile([1, 2, 3], n),
            "site": np.where(person < 3, RARE, np.where(person % 2, "北", "south")),
            "$\\frac<b>x$": pl.Series(x[person]).fill_nan(None),
            "lab": lab,
            "drug": (rng.logistic(size=3 * n) < 3 * lab).astype(int),
            "died": rng.binomial(1, 0.15, 3 * n) * (person != 7),
        }
    )
    table.filter((person != 7) | (table["visit"] != 2).to_numpy()).write_csv(
        folder / "table.csv"
    )  # a gap, which names them
    (folder / "study.ltm").write_text(SPEC, encoding="utf-8")
    return folder


def run(folder, *options):
    return CliRunner().invoke(main, ["run", str(folder / "study.ltm"), *map(str, options)])


@pytest.fixture(scope="module")
def written(folder):
    ran = run(folder, "--report", folder / "report.html", "--output", folder / "out")
    assert ran.exit_code == 0, ran.output
    return ran, (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def result(folder):
    return ltdsl.load(folder / "study.ltm").run()


def test_the_sections_come_in_order_with_the_answer_first(written, result):
    page = written[1]
    order = ["Concerns", "Protocol", "Participants", "Baseline", "Results", "Assessments", "Assumptions"]
    order += ["Methods", "Checklist", "Spec"]
    assert re.findall("<h2>(.*?)</h2>", page) == order
    risk = result.estimates.filter(measure="mean", regime="always", time=3)["estimate"].item()
    assert f"an estimated {100 * risk:.1f}%" in page[: page.index("<h2>")]
    assert "proves nothing about unmeasured causes" in page


def test_concerns_reach_the_terminal_and_a_plain_run_computes_only_the_cheap_ones(written, folder):
    assert "warning[poor-overlap]" in written[0].stderr
    assert "poor-overlap" in written[1]
    plain = run(folder, "--set", "truncate=0.3").stderr
    assert "[heavy-truncation]" in plain
    assert "poor-overlap" not in plain


def test_no_id_is_in_the_page_the_tables_or_the_figures(written, folder):
    assert "NHS(770007)" in written[0].stderr
    assert "A gap in their rows censors 1 person;" in written[1]
    shared = [folder / "report.html", *(folder / "out/tables").iterdir(), *(folder / "out/figures").iterdir()]
    assert [path.name for path in shared if "NHS" in path.read_text(encoding="utf-8")] == []


def test_the_hashes_are_those_of_the_files_unless_one_has_changed(written, folder, tmp_path):
    for name in ("study.ltm", "table.csv"):
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() in written[1]
        shutil.copy(folder / name, tmp_path)
    result = ltdsl.load(tmp_path / "study.ltm").run()
    (tmp_path / "table.csv").write_text("changed")
    assert "SHA-256 of the columns read, as CSV" in result._record.texts["provenance"]


def test_the_folder_holds_every_table_and_each_persons_numbers(written, folder, result):
    assert {path.stem for path in (folder / "out/tables").iterdir()} >= {"estimates", *result.assess.names()}
    assert pl.read_parquet(folder / "out/people/weights.parquet").equals(result.weights)
    assert pl.read_parquet(folder / "out/people/influence.parquet").equals(result.influence)
    assert f"'{RARE}" in pl.read_csv(folder / "out/tables/baseline.csv")["level"]


def test_suppression_covers_tables_figures_and_messages(folder, result, tmp_path):
    result.report(tmp_path / "report.html", suppress=11)
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "A gap in their rows censors <11 people;" in page
    assert re.search(re.escape(RARE) + "</td><td><11</td>", page)
    assert "most influential" not in page
    assert not re.search(r"(?<![\d<,.])([1-9]|10) (person|people|followers|values)|<b>([1-9]|10)</b>", page)

    shown = disclosed(result._record, 11)
    for name in ("followers", *result.assess.names()[:-1]):
        counts = shown[name].select(pl.selectors.integer() - pl.selectors.matches("^(time|horizon|group|level)"))
        assert all(n in (None, 0, SMALL) or (n >= 11 and n % 5 == 0) for row in counts.rows() for n in row), name
    hidden = result.assess.overlap.filter("taken", model="drug")["people"].is_between(1, 10).to_numpy()
    bars = result.plot.overlap(suppress=11).axes[0].patches[1].get_data().values
    assert hidden.any()
    assert not bars[hidden].any()
    # A share would give its count away.
    raw, safe = result.assess.denominator_calibration.filter(pl.col("people") >= 11), shown["denominator_calibration"]
    few = (raw["observed"] * raw["people"]).is_between(0.5, 10.5)
    assert few.any()
    assert safe.filter(few).select("observed", "se", "p_value").count().row(0) == (0, 0, 0)


def test_suppressed_tables_are_not_written_beside_peoples_rows(written, folder, result):
    with pytest.raises(ltdsl.DataError, match="people's rows"):
        result.write(folder / "out", suppress=11)


def test_an_output_never_replaces_an_input(folder, result):
    before = (folder / "table.csv").read_bytes()
    assert "is an input" in run(folder, "--report", folder / "table.csv").output
    assert "there is no folder" in run(folder, "--report", folder / "nowhere/report.html").output
    with pytest.raises(ltdsl.DataError, match="is an input"):
        result.report(folder / "study.ltm")
    assert (folder / "table.csv").read_bytes() == before


def test_a_missing_extra_is_named(result, monkeypatch):
    monkeypatch.setattr("ltdsl.report.find_spec", lambda name: None)
    with pytest.raises(ltdsl.DataError, match=r"ltdsl\[report\]"):
        result.report("report.html")


def test_a_plot_is_a_figure_of_the_estimates(result):
    figure = result.plot.risks()
    assert isinstance(figure, Figure)
    drawn = [line.get_ydata() for line in figure.axes[0].lines if line.get_linewidth() > 1]
    assert drawn[0][0] == 0
    assert drawn[0][1:] == pytest.approx(
        100 * result.estimates.filter(measure="mean", regime="always")["estimate"].to_numpy()
    )


def test_a_notebook_shows_the_answer_and_keeps_text_as_text(result):
    shown = result._repr_html_()
    assert "Had everyone followed always" in shown
    assert "<script>" not in shown


MEASURE = """<iframe src="report.html" width=1200></iframe><iframe src="report.html" width=360></iframe><pre></pre>
<script>onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    all("details").forEach(details => details.open = true);
    const box = element => element.getBoundingClientRect(), ids = all("[id]").map(element => element.id);
    const cut = text => { const a = box(text), b = box(text.closest("svg"));
      return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1 };
    return {
      title: page.title,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      foreign: all("script, img, iframe, [src]").length
        + frame.contentWindow.performance.getEntriesByType("resource").length,
      figures: all("svg").length,
      narrowest: Math.min(...all("svg").map(svg => box(svg).width)),
      cut: all("svg text").filter(cut).map(text => text.textContent),
      ragged: all(".scroll table").filter(table => {  // as copied for a spreadsheet: a line a row, a tab between cells
        const lines = table.innerText.split("\\n").filter(line => line), width = table.rows[0].cells.length;
        return lines.length != table.rows.length || lines.some(line => line.split("\\t").length != width) }).length,
      repeated_ids: ids.length - new Set(ids).size,
      broken_links: all("a").filter(link => !page.querySelector(link.hash)).length,
    }}))</script>"""
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_fits_a_desktop_and_a_phone_in_chromium(written, folder, tmp_path):
    (folder / "measure.html").write_text(MEASURE)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags, f"--user-data-dir={tmp_path}", "--dump-dom", (folder / "measure.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    desktop, phone = json.loads(html.unescape(re.search("(?s)<pre>(.*?)</pre>", dom)[1]))
    for seen in (desktop, phone):
        assert seen.pop("title") == "<script>document.title='run'</script> & co"
        assert seen.pop("figures") >= 20
        assert seen.pop("narrowest") >= 310
        assert seen == {"overflow": 0, "foreign": 0, "cut": [], "ragged": 0, "repeated_ids": 0, "broken_links": 0}
