"""Statistics of more rows than fit in memory."""

import numpy as np

_QUANTILES = (1, 10, 50, 90, 99)
_SAMPLE = 20_000


class Statistics:
    """The extremes and moments are exact. Past 20,000 rows, quantiles are of a uniform sample."""

    def __init__(self, size: int) -> None:
        self._count, self._mean, self._squares = 0, np.zeros(size), np.zeros(size)
        self._least, self._most = np.full(size, np.inf), np.full(size, -np.inf)
        self._sample, self._lots = np.zeros((0, size), np.float32), np.zeros(0)
        self._random = np.random.default_rng(0)

    def add(self, rows: np.ndarray) -> None:
        """(n, size). Moments are merged as by Chan et al. (1979), which loses no digits."""
        rows = rows.astype(float)
        shift, total = rows.mean(axis=0) - self._mean, self._count + len(rows)
        self._squares += len(rows) * (rows.var(axis=0) + shift**2 * self._count / total)
        self._mean += shift * len(rows) / total
        self._least = np.minimum(self._least, rows.min(axis=0))
        self._most, self._count = np.maximum(self._most, rows.max(axis=0)), total
        lots = np.r_[self._lots, self._random.random(len(rows))]
        kept = lots.argsort()[:_SAMPLE]
        self._sample, self._lots = np.r_[self._sample, rows][kept], lots[kept]

    def summary(self) -> dict[str, np.ndarray]:
        """(size,) each, under LeRobot's names."""
        quantiles = zip(_QUANTILES, np.percentile(self._sample, _QUANTILES, axis=0), strict=True)
        return {
            "min": self._least,
            "max": self._most,
            "mean": self._mean,
            "std": np.sqrt(self._squares / self._count),
        } | {f"q{percent:02d}": x for percent, x in quantiles}
