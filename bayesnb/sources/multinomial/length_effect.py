"""The decay of a document's evidence weight with the squared norm Σx² of its word counts.

The words of a document are correlated, so its evidence grows sublinearly with its length:

    weight = w (1 + Σx²)^-γ        ln w ~ Normal(0, 1)       γ ~ Normal(0.5, 0.5)

The labels update these priors, given each document's leave-one-out evidence. Independent words have w = 1 and γ = 0.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.softmax import fit_softmax

PRIOR_MEAN = np.array([0.0, 0.5])  # of ln w and γ
PRIOR_SD = np.array([1.0, 0.5])


@dataclass(frozen=True)
class LengthEffect:
    """The Laplace approximation to the posterior of (ln w, γ). At `pivot`, the weight is uncorrelated with γ.

    Only γ is drawn here. The source's stacking weight accounts for the uncertainty of the weight at the pivot.
    """

    log_weight: float  # at the pivot
    pivot: float  # a value of ln(1 + Σx²)
    decay: float  # the posterior mean of γ
    decay_sd: float

    @classmethod
    def fit(
        cls, evidence: Floats, squared_norms: Floats, labels: Ints, weights: Floats, log_proportions: Floats
    ) -> Self:
        """Fit to (class, row) leave-one-out `evidence`, given each row's squared norm, label and weight."""
        # ln weight = (ln w, γ) @ design
        design = np.array([np.ones(len(squared_norms)), -np.log1p(squared_norms)])

        def compute_logits(parameters: Floats) -> tuple[Floats, Floats]:
            weighted_evidence = evidence * np.exp(parameters @ design)
            return weighted_evidence + log_proportions[:, None], design[:, None] * weighted_evidence

        mode, information = fit_softmax(compute_logits, labels, weights, PRIOR_MEAN, PRIOR_SD)
        covariance = np.linalg.inv(information)
        pivot = covariance[0, 1] / covariance[1, 1]
        return cls(float(mode[0] - mode[1] * pivot), float(pivot), float(mode[1]), float(covariance[1, 1] ** 0.5))

    def compute_weights(self, squared_norms: Floats) -> Floats:
        """Compute the (row,) evidence weights at the posterior mean."""
        return np.exp(self.log_weight - self.decay * (np.log1p(squared_norms) - self.pivot))

    def compute_log_weight_sd(self, squared_norms: Floats) -> Floats:
        """Compute the change in ln weight when γ increases by one sd. It is negative above the pivot."""
        return -self.decay_sd * (np.log1p(squared_norms) - self.pivot)
