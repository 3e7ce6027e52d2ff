"""The ROC curve and its area, from comparisons of rows that the same fitted model scored.

The models of different folds differ, above all in their class proportions, which are lowest for the class that their
test rows have most of. Ranking rows across folds therefore biases the AUC downward.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from bayesnb.evaluation.bootstrap import DRAW_COUNT, BayesianBootstrap, Bounds
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero

MIN_PLACEMENT_BOUND = 0.25  # minimum pseudo-observation bound: models with identical ranks may differ on new data


@dataclass(frozen=True)
class Ranking:
    """One model's scores for one class. Only rows of the same stratum are compared."""

    scores: Floats  # (row,)
    is_member: Bools  # (row,)
    strata: Ints  # (row,)

    @classmethod
    def from_folds(
        cls, probabilities: Floats, labels: Ints, class_index: int, folds: Ints | None, fold_priors: Floats | None
    ) -> Ranking:
        """Rank (row, class) `probabilities` within each fold.

        If most folds are too small to contain both outcomes, as in leave-one-out, all rows are ranked together after
        dividing out the (fold, class) proportions that each fold's model assumed.
        """
        is_member = labels == class_index
        if folds is not None:
            ranking = cls(probabilities[:, class_index], is_member, folds)
            if np.mean(ranking.row_weights[ranking.is_minority] > 0 if ranking.is_minority.any() else 0) > 0.5:
                return ranking
            if fold_priors is not None:
                likelihoods = divide_or_zero(probabilities, fold_priors[folds]) * fold_priors.mean(axis=0)
                probabilities = likelihoods / likelihoods.sum(axis=1, keepdims=True)
        return cls(probabilities[:, class_index], is_member, np.zeros(len(labels), dtype=int))

    @property
    def is_minority(self) -> Bools:
        return self.is_member if self.is_member.mean() <= 0.5 else ~self.is_member

    @cached_property
    def row_weights(self) -> Floats:
        """(row,) weights under which a stratum of n₁ members and n₀ other rows counts n₁ n₀ / (n₁ + n₀)."""
        return np.abs(self.is_member - self._average_by_stratum(self.is_member))

    @cached_property
    def placements(self) -> Floats:
        """(row,): the fraction of the opposite rows in its stratum that a row is ranked correctly against."""
        scores = pd.Series(self.scores)
        opposite_counts_below = (
            scores.groupby(self.strata).rank() - scores.groupby([self.strata, self.is_member]).rank()
        ).to_numpy()
        fractions = divide_or_zero(opposite_counts_below, self.row_weights * np.bincount(self.strata)[self.strata])
        return np.where(self.is_member, fractions, 1 - fractions)

    def compute_auc(self, bootstrap: BayesianBootstrap) -> Floats:
        """Draw the probability that a member ranks above another row, counting ties as 1/2."""
        return self._draw_mean_placement(self.placements, bootstrap, (0, 1))

    def compute_auc_difference(self, baseline: Ranking, bootstrap: BayesianBootstrap) -> Floats:
        """Draw the AUC minus that of `baseline`, paired by row."""
        differences = self.placements - baseline.placements
        bound = max(np.abs(differences).max(), MIN_PLACEMENT_BOUND)
        return self._draw_mean_placement(differences, bootstrap, (-bound, bound))

    def compute_roc_curve(self) -> tuple[Floats, Floats]:
        """Return false and true positive rates, averaged vertically over the strata. Their area is the AUC."""
        stratum_weights = np.bincount(self.strata, self.row_weights)
        masks = (self.strata == stratum for stratum in np.flatnonzero(stratum_weights))
        curves = [roc_curve(self.is_member[mask], self.scores[mask])[:2] for mask in masks]
        # A curve is vertical at each of its false positive rates, so both sides of the step are evaluated.
        rates = (np.unique(np.concatenate([curve[0] for curve in curves]))[:, None] + [-1e-12, 1e-12]).ravel()
        sensitivities = [np.interp(rates, *curve) for curve in curves]
        return rates.clip(0, 1), np.average(sensitivities, axis=0, weights=stratum_weights[stratum_weights > 0])

    def _draw_mean_placement(self, placements: Floats, bootstrap: BayesianBootstrap, bounds: Bounds) -> Floats:
        """Draw the mean of `placements`. The errors of the two classes add, as in DeLong's variance."""
        weights = self.row_weights
        if not weights.any():
            return np.full(1 + DRAW_COUNT, np.nan)
        estimate = np.average(placements, weights=weights)
        # In a stratum that is a single unit, such as a site, the two classes have the same error, which counts once.
        stratum_means = divide_or_zero(
            self._average_by_stratum(placements * weights), self._average_by_stratum(weights)
        )
        unit_counts = pd.Series(bootstrap.unit_ids).groupby(self.strata).transform("nunique").to_numpy()
        values = placements - (stratum_means - estimate) / (2 * unit_counts)
        minority_weights = weights * self.is_minority
        minority, majority = (
            bootstrap.resample_mean(values, class_weights)
            for class_weights in (minority_weights, weights - minority_weights)
        )
        draws: Floats = minority[0] + majority[0]
        draws = bootstrap.widen_draws(draws - draws[0] + estimate, minority[1] + majority[1], minority_weights)
        return bootstrap.add_pseudo_observation(draws, minority_weights, bounds)

    def _average_by_stratum(self, values: Floats | Bools) -> Floats:
        return divide_or_zero(np.bincount(self.strata, values), np.bincount(self.strata))[self.strata]
