"""What a run gives back: the Python face of a plain record."""

from __future__ import annotations

import os
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ltdsl.diagnostics import Diagnostic
from ltdsl.report import require_extra
from ltdsl.results.inputs import inputs_at
from ltdsl.results.record import Record, concern_table
from ltdsl.results.schema import ASSESSMENTS
from ltdsl.util.memory import memory_diagnosed

if TYPE_CHECKING:
    from ltdsl.report.plots import Plots


class Result:
    """What `Study.run` gives: `estimates`, and the tables and figures behind them."""

    def __init__(self, record: Record, inputs: Sequence[Path] = ()) -> None:
        self._record, self._inputs = record, inputs
        self.variants: dict[str, Result] = {name: Result(own, inputs) for name, own in record.by_variant.items()}
        """Each variant's own result, by its name."""
        self.assess = Assessments(record)
        """Whether the fits deserve belief: `assess.concerns`, `assess.balance` and other tables."""

    @property
    def outcomes(self) -> dict[str, Result]:
        """Each outcome's own result, by its name."""
        return {name: Result(record, self._inputs) for name, record in self._record.by_outcome.items()}

    @property
    def estimates(self) -> pl.DataFrame:
        """One row for each method, measure, regime and time, and then the variants' rows; for each outcome in turn."""
        return self._record.stacked("estimates")

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings and notes on the spec, the data, the fits and the weights."""
        return self._record.diagnostics

    @property
    def flow(self) -> pl.DataFrame:
        """The table's people, and how many each `include` line leaves out, in turn."""
        return self._record.stacked("exclusions")

    @property
    def followers(self) -> pl.DataFrame:
        """How many kept to each regime until each time or their event, and how their weights are spread."""
        return self._record.stacked("followers")

    @property
    def weights(self) -> pl.DataFrame:
        """Each person's weight for each regime and time: 0 unless they followed it. It includes the sampling weight.

        The weights of an MSM of the observed history have no regime.
        """
        return self._record.stacked("person_weights")

    @property
    def influence(self) -> pl.DataFrame:
        """Each person's influence curve for each method, regime and time. A difference's is the difference of two.

        The standard errors come from these curves, so under the robust variance they are the rescaled ones.
        """
        return self._record.stacked("person_influence")

    @property
    def coefficients(self) -> pl.DataFrame:
        """Every fit's coefficients. An outcome regression has a set for each method, regime and horizon."""
        return self._record.stacked("coefficients")

    @property
    def ensembles(self) -> pl.DataFrame:
        """In every fit of an ensemble, each member's weight and cross-validated risk, and then the ensemble's risk."""
        return self._record.stacked("ensembles")

    @property
    def replicates(self) -> pl.DataFrame:
        """Every bootstrap replicate's estimates. Where one has none, `failure` says why."""
        return self._record.stacked("replicates")

    @property
    def imputed(self) -> pl.DataFrame:
        """For each `else imputed` covariate that has gaps: its recorded values beside the imputed ones."""
        return self._record["imputed"]

    @property
    def missing_information(self) -> pl.DataFrame:
        """Each estimate's spread within and between the completed tables, and the share of information `lost`."""
        return self._record["missing_information"]

    @property
    def plot(self) -> Plots:
        """The report's figures, such as `plot.risks()`."""
        require_extra()
        from ltdsl.report.plots import Plots

        return Plots(self._record)

    @memory_diagnosed()
    def report(self, path: str | os.PathLike[str], *, suppress: int = 0, force: bool = False) -> None:
        """Write the HTML report. It names no person, and shows no count below `suppress`.

        Only with `force` does it replace a file that ltdsl did not write.
        """
        require_extra()
        from ltdsl.report.export import write_report

        write_report(self._record, Path(path), self._spared(path, force), force, suppress)

    @memory_diagnosed()
    def write(self, folder: str | os.PathLike[str], *, suppress: int = 0, force: bool = False) -> None:
        """Write every table and figure and, unless counts are suppressed, each person's weights and influence curve."""
        require_extra()
        from ltdsl.report.export import write_folder

        write_folder(self._record, Path(folder), self._spared(folder, force), force, suppress)

    @memory_diagnosed()
    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Keep all of it, for `Result.load` and `ltdsl report`. The file holds person-level values."""
        from ltdsl.results.archive import check_archive, write_archive

        output = check_archive(Path(path), self._spared(path, force), force)
        output.save({Path(path): write_archive(self._record)})

    def _spared(self, path: str | os.PathLike[str], force: bool) -> list[Path]:
        return [*self._inputs, *(inputs_at(self._record, Path(path)) if force else ())]

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Result:
        """A saved result. It needs neither the data nor the spec, and runs no code. Raises DataError."""
        from ltdsl.results.archive import read_archive

        return Result(read_archive(Path(path), str(path)), [Path(path).absolute()])

    def __reduce__(self) -> tuple[object, ...]:
        from ltdsl.results.archive import write_archive

        write_archive(self._record)(archive := BytesIO())
        return _unpickled, (archive.getvalue(), self._inputs)

    def to_json(self, *, suppress: int = 0) -> str:
        """The estimates, the counts and the diagnostics. Unless counts are suppressed, a warning may name people."""
        from ltdsl.report.terminal import as_json, for_terminal

        return as_json(for_terminal(self._record, suppress))

    def __repr__(self) -> str:
        from ltdsl.report.terminal import as_text

        return as_text(self._record)

    def _repr_html_(self) -> str:
        from ltdsl.report.notebook import result_html

        return result_html(self._record)


def record_of(result: Result) -> Record:
    return result._record


def _unpickled(archive: bytes, inputs: Sequence[Path]) -> Result:
    from ltdsl.results.archive import read_archive

    return Result(read_archive(BytesIO(archive), "the pickled result"), inputs)


class Assessments:
    """Each attribute is a Polars table. Those about the fits begin with `subgroup`, which is null for everyone."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def warnings(self) -> list[Diagnostic]:
        """Every concern. This computes most of the tables."""
        return list(self._record.concerns)

    @property
    def concerns(self) -> pl.DataFrame:
        """What threatens the estimate, the gravest first, with a next step."""
        return concern_table(self._record.concerns)

    def __getattr__(self, name: str) -> pl.DataFrame:
        if name not in ASSESSMENTS:
            raise AttributeError(f"there is no assessment {name!r}; there are {', '.join(self.names())}")
        return self._record.stacked(name)

    @staticmethod
    def names() -> list[str]:
        return [*ASSESSMENTS, "concerns"]

    def __dir__(self) -> list[str]:
        return self.names()

    def __repr__(self) -> str:
        return "Assessments: " + ", ".join(self.names())
