"""Student's t distribution.

Importing SciPy's takes longer than most runs do. From 10 degrees of freedom on, Hill's transformation to the
normal (Communications of the ACM 1970, algorithm 395) serves instead.
"""

from math import erfc, expm1, inf, log1p, sqrt

_FEW = 10


def p_value(t: float, df: float) -> float:
    """Two-sided."""
    if df < _FEW:
        from scipy.special import stdtr

        return float(2 * stdtr(df, -abs(t)))
    if df == inf:
        return erfc(abs(t) / sqrt(2))
    y = (df - 0.5) * log1p(t * t / df)
    return erfc(_stretch(y, df) * sqrt(y / 2))


def quantile(z: float, df: float) -> float:
    """The t that cuts off the same tail as a positive z does of the normal."""
    if df < _FEW:
        from scipy.special import stdtrit

        return -float(stdtrit(df, erfc(z / sqrt(2)) / 2))
    if df == inf:
        return z
    y = z * z
    for _ in range(4):
        y = (z / _stretch(y, df)) ** 2
    return sqrt(df * expm1(y / (df - 0.5)))


def _stretch(y: float, df: float) -> float:
    """z / √y. The series holds until the tail is far too small to matter."""
    b = 48 * (df - 0.5) ** 2
    y = min(y, 6 * df)
    return 1 + (y + 3 - (((0.4 * y + 3.3) * y + 24) * y + 85.5) / (0.8 * y * y + 100 + b)) / b
