"""The expected scatter matrix of rows with missing values, by expectation-maximisation (EM)."""

import numpy as np

from bayesnb.utils.arrays import Floats
from bayesnb.utils.parallel import CHUNK_ELEMENTS

MAX_EM_FEATURES = 100  # the cost per row is cubic in its number of missing values
EM_ITERATIONS = 6
MAX_EM_ROWS = 2_000  # the remaining rows enter only the final E-step


def estimate_scatter_matrix(residuals: Floats, weights: Floats, strength: float) -> Floats:
    """Estimate the (feature, feature) scatter matrix of (row, feature) `residuals`, in which NaN is a missing value.

    The prior is the identity covariance, with an effective sample size of `strength`.
    """
    prior = strength * np.eye(residuals.shape[1])
    covariance, subsample = prior / strength, slice(None, None, -(-len(residuals) // MAX_EM_ROWS))
    for _ in range(EM_ITERATIONS):
        covariance = (prior + _compute_expected_scatter(covariance, residuals[subsample], weights[subsample])) / (
            strength + weights[subsample].sum()
        )
    return _compute_expected_scatter(covariance, residuals, weights)


def _compute_expected_scatter(covariance: Floats, residuals: Floats, weights: Floats) -> Floats:
    """Compute the E-step, Σ weight × E[r rᵀ | observed values]. Rows with equal missing counts are batched."""
    precision, is_missing, scatter = np.linalg.inv(covariance), np.isnan(residuals), np.zeros(covariance.shape)
    missing_counts = is_missing.sum(axis=1)
    for missing_count in np.unique(missing_counts):
        row_indices = np.flatnonzero(missing_counts == missing_count)
        for batch in np.array_split(
            row_indices, 1 + len(row_indices) * (missing_count**2 + len(scatter)) // CHUNK_ELEMENTS
        ):
            imputed = np.nan_to_num(residuals[batch])
            missing_indices = is_missing[batch].nonzero()[1].reshape(len(batch), missing_count)
            index_pairs = (missing_indices[:, :, None], missing_indices[:, None])
            conditional_covariance = np.linalg.inv(precision[index_pairs])  # of the missing values, given the observed
            cross_terms = np.take_along_axis(imputed @ precision, missing_indices, axis=1)
            np.put_along_axis(imputed, missing_indices, -np.matvec(conditional_covariance, cross_terms), axis=1)
            scatter += imputed.T * weights[batch] @ imputed
            np.add.at(scatter, index_pairs, weights[batch, None, None] * conditional_covariance)
    return scatter
