"""An anomaly score for a document's words, normalised for the document's length."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnb.utils.arrays import Floats, divide_or_zero

MIN_WORD_VARIANCE = 0.01  # keeps the scale positive if all training documents are identical


@dataclass(frozen=True)
class TextAnomalyModel:
    """A variance components model of the mean log density per word.

    For n words, it is centred on `median_log_density`, with variance `between_variance` + `within_variance` / n.
    """

    median_log_density: float
    between_variance: float  # from differences of topic and style, which don't average out with length
    within_variance: float

    @classmethod
    def fit(cls, log_density: Floats, lengths: Floats) -> Self:
        """Fit to the training documents' leave-one-out log densities and lengths, both (row,)."""
        from scipy import optimize  # slow to import, and not needed for prediction

        log_density, lengths = log_density[lengths > 0], lengths[lengths > 0]
        if not len(lengths):
            return cls(0.0, 0.0, MIN_WORD_VARIANCE)
        word_log_density = log_density / lengths
        median = float(np.median(word_log_density))
        design = np.column_stack([np.ones(len(lengths)), 1 / lengths])
        between_variance, within_variance = optimize.nnls(design, (word_log_density - median) ** 2)[0]
        return cls(median, float(between_variance), max(float(within_variance), MIN_WORD_VARIANCE))

    def compute_anomaly_scores(self, log_density: Floats, lengths: Floats) -> Floats:
        """Compute the (row,) number of sds by which each log density is below the median; 0 for an empty document."""
        return divide_or_zero(
            self.median_log_density * lengths - log_density,
            np.sqrt(self.between_variance * lengths**2 + self.within_variance * lengths),
        )
