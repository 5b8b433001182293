"""A problem's columns cut into bins, as LightGBM takes them.

LightGBM's random cuts never try a column's last boundary, unless it is the only one, and it keeps a bin for 0 even
where nobody has that value. A column coded 1 and 2 would never be split. So each column here starts at 0, which
also spares LightGBM a pass over every histogram, and a spare row, unseen by the trees, adds an empty last bin.
"""

from typing import Any

import lightgbm
import numpy as np

from ltdsl.learners.problem import Problem
from ltdsl.util.arrays import Flags, Floats

_FIXED = {
    # One thread for each model: folds and responses share the cores, and the result never depends on their number.
    "num_threads": 1,
    "deterministic": True,
    "verbosity": -1,
    "metric": "None",
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
}


class Binned:
    def __init__(self, problem: Problem, y: Floats, options: dict[str, Any]) -> None:
        x, weights = problem.x, problem.weights
        self._options = _FIXED | options | {"seed": problem.seed % 2**31, "bin_construct_sample_cnt": len(y) + 1}
        lowest, highest = x.min(axis=0), x.max(axis=0)
        second = np.where(x > lowest, x, highest).min(axis=0)
        self.origins = (lowest + second) / 2  # to take from the columns before a booster predicts
        self._has_spare_row = bool(options.get("extra_trees"))
        if self._has_spare_row:
            x = np.vstack([x, np.where(second < highest, 2 * highest - lowest, lowest)])
            y, weights = np.append(y, 0), np.append(weights, weights[0])
        x = x - self.origins
        self._data = lightgbm.Dataset(
            x.clip(0, out=x), y, weight=weights if np.ptp(weights) else None, params=self._options
        ).construct()

    def booster(self, without: Flags | None = None) -> lightgbm.Booster:
        """One with no trees yet."""
        if without is None:
            data = self.part(np.ones(self._data.num_data() - 1, bool)) if self._has_spare_row else self._data
            return lightgbm.Booster(self._options | {"force_row_wise": True}, data)
        # Histograms by row are quicker, but LightGBM sizes their index by all rows' density, which a fold may exceed.
        return lightgbm.Booster(self._options | {"force_col_wise": True}, self.part(~without))

    def part(self, rows: Flags) -> lightgbm.Dataset:
        return self._data.subset(np.flatnonzero(rows).tolist())
