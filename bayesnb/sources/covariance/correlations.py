"""Draws of the within-class correlations from the inverse-Wishart posterior of a covariance source."""

from itertools import combinations

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.sources.covariance.model import CovarianceModel, stack_features
from bayesnb.sources.covariance.scatter import Scatter
from bayesnb.sources.protocols import ColumnCorrelations
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero


def select_scalar_features(covariance: CovarianceModel, column_indices: Ints) -> Ints:
    """Return the feature index of each column in `column_indices` that has exactly one feature, in column order.

    A column with three or more unordered levels has several features, and therefore no scalar correlation.
    """
    parent_indices, first_features, feature_counts = np.unique(
        covariance.feature_columns, return_index=True, return_counts=True
    )
    return first_features[(feature_counts == 1) & np.isin(parent_indices, column_indices)]


def format_pair_names(names: list[str]) -> list[str]:
    return [f"{first} & {second}" for first, second in combinations(names, 2)]


def estimate_column_correlations(covariance: CovarianceModel, column_indices: Ints) -> ColumnCorrelations:
    """Compute the correlations of the posterior mean covariances, signed for increasing values or level codes."""
    features = select_scalar_features(covariance, column_indices)
    column_count = max(block.column_indices.max() for block in covariance.blocks) + 1
    at_zero, at_one = stack_features(
        covariance.blocks, Rows.from_unlabelled(np.outer([0.0, 1.0], np.ones(column_count)))
    )
    signs = np.where(at_one < at_zero, -1, 1)[features]  # the contrast of two levels may decrease with the code
    matrices = []
    for scatter in covariance.scatters:
        factor = scatter.factor[:, features]
        scales = signs / np.sqrt(1 + np.square(factor).sum(axis=0))
        matrices.append((np.eye(len(features)) + factor.T @ factor) * np.outer(scales, scales))
    counts, class_counts = covariance.moments.count[:, features], covariance.class_weight
    fractions = divide_or_zero(counts, class_counts[:, None]) * counts / covariance.posterior_count[:, features]
    return ColumnCorrelations(covariance.feature_columns[features], np.array(matrices), class_counts, fractions)


def draw_correlations(covariance: CovarianceModel, feature_indices: Ints, rng: np.random.Generator) -> Floats:
    """Draw (scatter, pair, draw) correlations, each conditional on the corresponding draw of the prior strength."""
    scatters_and_strengths = zip(covariance.scatters, covariance.log_strength, strict=True)
    return np.array(
        [
            _draw_scatter_correlations(scatter, feature_indices, np.exp(log_strength, dtype=float), rng)
            for scatter, log_strength in scatters_and_strengths
        ]
    )


def _draw_scatter_correlations(
    scatter: Scatter, feature_indices: Ints, strength: Floats, rng: np.random.Generator
) -> Floats:
    """Draw the (pair, draw) correlations of q features, whose marginal is Σ ~ InverseWishart(ν + q - 1, A).

    Both ν and the diagonal of A increase with the prior strength m, with slope 1. By the Bartlett decomposition,
    Σ = R Rᵀ with R = chol(A) B⁻ᵀ, where B is lower triangular and B Bᵀ is Wishart.
    """
    feature_count, diagonal = len(feature_indices), scatter.diagonal[feature_indices]
    factor = scatter.factor[:, feature_indices] * diagonal
    strength_offset = strength - scatter.strength
    scale_matrix = factor.T @ factor + np.diag(diagonal**2) + strength_offset[:, None, None] * np.eye(feature_count)
    degrees_of_freedom = scatter.degrees_of_freedom + strength_offset + feature_count - 1

    bartlett_factor = np.tril(rng.standard_normal(scale_matrix.shape), -1)
    np.einsum("dii->di", bartlett_factor)[:] = np.sqrt(
        rng.chisquare(degrees_of_freedom[:, None] - np.arange(feature_count))
    )
    matrix_root = np.linalg.solve(bartlett_factor, np.linalg.cholesky(scale_matrix).mT).mT
    matrix_root /= np.linalg.norm(matrix_root, axis=-1, keepdims=True)
    row_indices, column_indices = np.triu_indices(feature_count, 1)
    return (matrix_root @ matrix_root.mT)[:, row_indices, column_indices].T.astype(np.float32)
