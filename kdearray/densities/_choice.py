"""What an automatic estimate tells about itself."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from .._backend import Array, library


class Choice:
    """For a density that is a blend of named candidates."""

    candidates: Any
    shares: Array

    def _labels(self) -> list[str]:
        return list(self.candidates)

    @property
    def chosen(self) -> dict[str, float]:
        """The candidates that have at least 0.5% of the weight, heaviest first.

        For a batch, the weights are means over its members.
        """
        shares = library(self.shares).to_numpy(self.shares)
        totals: Counter[str] = Counter()
        for label, share in zip(
            self._labels(), np.reshape(shares, (-1, shares.shape[-1])).mean(0), strict=True
        ):
            totals[label] += float(share)  # type: ignore[assignment]
        return {label: share for label, share in totals.most_common() if share >= 0.005}

    def __repr__(self: Any) -> str:
        options = [f"batch={self.batch_shape}"] * bool(self.batch_shape) + [
            f"support={self.support!r}"
        ]
        if library(self.shares).readable(self.shares):
            parts = [f"{share:.0%} {label}" for label, share in self.chosen.items()]
            options.insert(0, " + ".join(parts[:4] + ["..."] * (len(parts) > 4)))
        return f"Estimate({', '.join(options)})"
