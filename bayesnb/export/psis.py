"""Pareto-smoothed importance sampling (PSIS) that leaves out a row, over draws that average several models."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesnb.stacking.leave_one_out import StackingWeights
from bayesnb.utils.arrays import Bools, Floats, log_normalise, log_sum_exp

MIN_EFFICIENCY = 0.9  # ESS / draws, above which importance ratios are practically constant
MAX_HARMLESS_K = 0.5  # up to this Pareto k, the ratios have a finite variance
MIN_LOG_RATIO_RANGE = 1e-12


@dataclass(frozen=True)
class SmoothedWeights:
    """ArviZ's smoothed importance weights and Pareto k, for each row or group."""

    log_weights: Floats  # (unit, draw), normalised
    pareto_k: Floats  # (unit,): NaN where it has no meaning

    @classmethod
    def from_log_ratios(cls, log_ratios: Floats) -> SmoothedWeights:
        """Smooth the (unit, draw) `log_ratios`.

        Pareto k is scale-invariant, so it can report a heavy tail in ratios between 1 and 1.000001, although their
        mean is practically exact. Such a unit keeps its raw weights, and has no k. Nor do constant ratios.
        """
        import arviz  # noqa: F401 (registers the accessor `azstats`)

        raw_log_weights = log_normalise(log_ratios, axis=1)
        log_weights, pareto_k = raw_log_weights.copy(), np.full(len(log_ratios), np.nan)
        if (varies := np.ptp(log_ratios, axis=1) > MIN_LOG_RATIO_RANGE).any():
            log_likelihoods = xr.DataArray(-log_ratios[varies], dims=("unit", "draw"))
            log_weights[varies], pareto_k[varies] = log_likelihoods.azstats.psislw(dim="draw")
        efficiencies = 1 / (np.exp(2 * raw_log_weights).sum(axis=1) * log_ratios.shape[1])
        is_false_alarm = (efficiencies > MIN_EFFICIENCY) & (pareto_k > MAX_HARMLESS_K)
        log_weights[is_false_alarm], pareto_k[is_false_alarm] = raw_log_weights[is_false_alarm], np.nan
        return cls(log_weights, pareto_k)


def list_subset_masks(weights: StackingWeights) -> list[Bools]:
    """List a (draw,) mask for each subset of the sources that the model average uses."""
    is_used = weights.draws[-1] > 0
    subset_ids = 2 ** np.arange(len(is_used)) @ is_used
    return [subset_ids == subset_id for subset_id in np.unique(subset_ids)]


def normalise_by_subset(log_values: Floats, weights: StackingWeights) -> Floats:
    """Shift (row, draw) `log_values`, so that their exponentials have a mean of 1 within each subset of the sources.

    Model averaging assigns a fixed fraction of the draws to each subset. Importance sampling would move those
    fractions toward the subset that predicts the row worst, whereas an exact refit does not.
    """
    normalised = np.empty(log_values.shape)
    for mask in list_subset_masks(weights):
        normalised[:, mask] = log_values[:, mask] - compute_log_mean(log_values[:, mask])[:, None]
    return normalised


def compute_log_mean(log_values: Floats) -> Floats:
    """Compute the log of the mean of exp(`log_values`) over the last axis."""
    return log_sum_exp(log_values, -1) - np.log(log_values.shape[-1])
