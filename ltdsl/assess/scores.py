"""Score tests of whether further columns predict a model's residuals, at one time and over many.

A column's score is its product with the residuals, once the model's own columns have been regressed out of it. It needs
no second fit. The residuals of different times are uncorrelated, so the times' scores add up, and without clusters so
do their variances.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.assess.groups import Counting
from ltdsl.util.arrays import Floats, Numbers


class AddedColumn(NamedTuple):
    label: str  # alike at every time, for one lag
    values: Numbers
    centre: float
    scale: float


class Score(NamedTuple):
    labels: list[str]
    total: Floats  # (columns,)
    covariances: Floats  # (2, columns, columns): as the model has it, and as the residuals do
    by_cluster: Floats | None  # (columns, clusters)


class Residuals:
    """Rows are scaled by the root of their information, which makes the projection an ordinary one."""

    def __init__(self, x: Floats, residual: Floats, variance: Floats, counting: Counting) -> None:
        """`x` is the model's design, and `variance` that of each residual if the model is right."""
        self._counting, self._root = counting, np.sqrt(counting.mass * np.maximum(variance, 1e-12))
        self._residual = counting.mass * residual / self._root
        x = x * self._root
        x /= np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x)), 1e-300)[:, None]
        sizes, directions = np.linalg.eigh(x @ x.T)
        self._basis = (directions[:, sizes > 1e-11] / np.sqrt(sizes[sizes > 1e-11])).T @ x

    def score(self, columns: Sequence[AddedColumn]) -> Score:
        heads, sampling, cluster, _ = counting = self._counting
        z = np.empty((len(columns), len(heads)))
        for row, column in zip(z, columns, strict=True):
            np.subtract(column.values, column.centre, out=row, dtype=float)
            row *= self._root
        z -= (z @ self._basis.T) @ self._basis
        expected, total = (z if (sampling == 1).all() else z * sampling) @ z.T, z @ self._residual
        if cluster is None:
            z *= self._residual / np.sqrt(heads)
        else:
            z = counting.by_cluster(z * self._residual)
        scales = np.array([column.scale for column in columns])
        covariances = np.array([expected, z @ z.T]) / np.outer(scales, scales)
        by_cluster = None if cluster is None else z / scales[:, None]
        return Score([column.label for column in columns], total / scales, covariances, by_cluster)


class Tally:
    """One subject's scores, over the times."""

    def __init__(self) -> None:
        self._scores: list[Score] = []
        self._clusters: list[int] = []  # that have rows, at each time
        self._by_cluster: dict[str, Floats | float] = defaultdict(float)

    def add(self, score: Score) -> None:
        self._scores.append(score._replace(by_cluster=None))
        if score.by_cluster is not None:
            self._clusters.append(int(score.by_cluster.any(axis=0).sum()))
            for label, sums in zip(score.labels, score.by_cluster, strict=True):
                self._by_cluster[label] = self._by_cluster[label] + sums

    def p_value(self) -> float:
        """The better of two tests, doubled: with an effect for each time, and with one for each lag."""
        place = {label: i for i, label in enumerate(dict.fromkeys(x for score in self._scores for x in score.labels))}
        total, covariances = np.zeros(len(place)), np.zeros((2, len(place), len(place)))
        for score in self._scores:
            at = np.array([place[label] for label in score.labels])
            total[at] += score.total
            covariances[:, at[:, None], at] += score.covariances
        each = [_statistics(score.total, score.covariances) for score in self._scores]
        if not self._clusters:
            by_time = _tail(sum(min(part[:2]) for part in each), sum(part[2] for part in each))
            *both, df = _statistics(total, covariances)
            return min(1.0, 2 * min(by_time, _tail(min(both), df)))
        # A cluster's scores at different times go together.
        sums = np.array([self._by_cluster[label] for label in place])
        covariances[1] = sums @ sums.T
        by_time = len(each) * min(_clustered_tail(*part, n) for part, n in zip(each, self._clusters, strict=True))
        by_lag = _clustered_tail(*_statistics(total, covariances), int(sums.any(axis=0).sum()))
        return min(1.0, 2 * min(by_time, by_lag))


def _statistics(total: Floats, covariances: Floats) -> tuple[float, float, int]:
    """By each covariance, and their degrees of freedom. With rare events either alone can be far too large."""
    sizes, directions = np.linalg.eigh(covariances[0])
    # The columns have unit variance, so a smaller size is a direction that the model already holds.
    kept = sizes > 1e-6 * max(1, sizes.max())
    whitened = directions[:, kept] / np.sqrt(sizes[kept])
    z = total @ whitened
    empirical = z @ np.linalg.pinv(whitened.T @ covariances[1] @ whitened, hermitian=True) @ z if kept.any() else 0
    return float(z @ z), float(empirical), int(kept.sum())


def _tail(statistic: float, df: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, statistic)) if df else 1.0


def _clustered_tail(modelled: float, empirical: float, df: int, clusters: int) -> float:
    """Hotelling's test of the clusters' sums, in the form of the uncentred statistic."""
    from scipy.special import betainc

    if not 0 < df < clusters:
        return 1.0
    return max(_tail(modelled, df), float(betainc((clusters - df) / 2, df / 2, max(1 - empirical / clusters, 0))))
