"""A covariance source as a PyMC model. For p features, each divided by its typical within-class scale:

    strength    m ~ LogNormal(1.5, 3)
    covariance  Σ ~ InverseWishart(m + p + 1, m I)
    mean        μ_k ~ Normal(prior mean, 1 / √prior count)        x ~ Normal(μ_k, Σ)

The likelihood is a potential and not an observed variable, because rows with missing values differ in dimension.
"""

from typing import Any

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.hyperpriors import Tensor, add_reparameterised_log_gamma, add_reparameterised_normal
from bayesnb.sources.covariance.correlations import format_pair_names, select_scalar_features
from bayesnb.sources.covariance.model import VARIABLE_NAMES, CovarianceModel
from bayesnb.sources.covariance.scatter import STRENGTH_PRIOR
from bayesnb.utils.arrays import Floats


def build_covariance_model(covariance: CovarianceModel, rows: Rows, schema: Schema, classes: list[Any]) -> Any:
    """Build the PyMC model of `covariance`, conditioned on `rows`."""
    import pymc as pm
    import pytensor.tensor as pt

    strength_name, correlation_name, pair_dim, dims = VARIABLE_NAMES[covariance.name]
    features, feature_count = covariance.compute_training_features(rows), len(covariance.feature_scale)
    scalar_features = select_scalar_features(covariance, np.arange(len(schema.columns)))
    matrix_indices = np.arange(len(classes)) % len(covariance.scatters)  # (class,): index of its covariance matrix
    coords = {
        "class": classes,
        "matrix": range(len(covariance.scatters)),
        "axis": range(feature_count),
        pair_dim: format_pair_names([schema.names[index] for index in covariance.feature_columns[scalar_features]]),
    }
    with pm.Model(model=None, coords=coords) as model:
        strength = pm.LogNormal(strength_name, *STRENGTH_PRIOR, dims=dims or None)
        precision_cholesky = _add_precision_cholesky(
            strength.reshape((-1, 1)), feature_count, np.bincount(matrix_indices, covariance.class_weight)[:, None]
        )
        pm.Deterministic("precision_cholesky", precision_cholesky)
        initial_estimate = (covariance.moments.mean, covariance.moments.count)
        mean = add_reparameterised_normal(
            "feature_mean",
            covariance.prior_mean,
            covariance.prior_count**-0.5,
            initial_estimate,
            dims=("class", "axis"),
        )
        pm.Deterministic("feature_mean", mean, dims=("class", "axis"))

        matrices = []
        for index in range(len(covariance.scatters)):
            row_mask = matrix_indices[rows.labels] == index
            matrices.append(pt.linalg.inv(precision_cholesky[index] @ precision_cholesky[index].T))
            log_likelihood = _build_log_likelihood(
                features[row_mask],
                mean[rows.labels[row_mask]],
                precision_cholesky[index],
                matrices[-1],
                covariance.effective_weight_factor * rows.weights[row_mask],
            )
            pm.Potential(f"x_{index}", log_likelihood)
        if len(scalar_features) > 1:
            first, second = (scalar_features[indices] for indices in np.triu_indices(len(scalar_features), 1))
            covariances = pt.stack(matrices)
            correlation = covariances[:, first, second] / pt.sqrt(
                covariances[:, first, first] * covariances[:, second, second]
            )
            pm.Deterministic(correlation_name, correlation if dims else correlation[0], dims=(*dims, pair_dim))
    return model


def _add_precision_cholesky(strength: Tensor, feature_count: int, row_counts: Floats) -> Tensor:
    """Add the (matrix, p, p) lower triangular L, with Σ⁻¹ = L Lᵀ, to the current model.

    By the Bartlett decomposition, m L_ii² ~ χ²(m + p + 1 - i) for i from 0, and √m L_ij ~ Normal(0, 1) for j < i.
    """
    import pytensor.tensor as pt

    diagonal, (row_indices, column_indices) = np.arange(feature_count), np.tril_indices(feature_count, -1)
    degrees_of_freedom = strength + feature_count + 1 - diagonal
    log_squared_diagonal = add_reparameterised_log_gamma(
        "root_diagonal", degrees_of_freedom / 2, strength / 2, (row_counts / 2, row_counts / 2), ("matrix", "axis")
    )
    cholesky = pt.zeros((len(row_counts), feature_count, feature_count))[:, diagonal, diagonal].set(
        pt.exp(log_squared_diagonal / 2)
    )
    if feature_count == 1:
        return cholesky
    off_diagonal = add_reparameterised_normal(
        "root_below", 0, strength**-0.5, (0, row_counts), shape=(len(row_counts), len(row_indices))
    )
    return cholesky[:, row_indices, column_indices].set(off_diagonal)


def _build_log_likelihood(
    features: Floats, mean: Tensor, precision_cholesky: Tensor, covariance: Tensor, weights: Floats
) -> Tensor:
    """Build the weighted sum of the rows' normal log densities, up to a constant. Missing values are marginalised."""
    import pymc as pm
    import pytensor.tensor as pt

    is_observed = ~np.isnan(features)
    residuals = (np.nan_to_num(features) - mean) * is_observed
    complete_rows, incomplete_rows = np.flatnonzero(is_observed.all(axis=1)), np.flatnonzero(~is_observed.all(axis=1))
    log_likelihood = weights[complete_rows] @ (
        pt.log(pt.diag(precision_cholesky)).sum()
        - ((residuals[complete_rows] @ precision_cholesky) ** 2).sum(axis=1) / 2
    )
    if not len(incomplete_rows):
        return log_likelihood
    # A missing value is replaced by an uncorrelated 0 with unit variance, which adds only a constant.
    observed_mask = is_observed[incomplete_rows]
    masked_covariance = pt.where(
        observed_mask[:, :, None] & observed_mask[:, None], covariance, np.eye(features.shape[1])
    )
    return log_likelihood + weights[incomplete_rows] @ pm.logp(
        pm.MvNormal.dist(np.zeros(features.shape[1]), masked_covariance), residuals[incomplete_rows]
    )
