"""Leave-one-out and leave-one-group-out evidence of a covariance source, by low-rank downdates of its scatter."""

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.sources.covariance.model import CovarianceModel
from bayesnb.sources.covariance.scatter import (
    FLAT_PRIOR_COUNT,
    Scatter,
    compute_student_t_log_density,
    find_padded_indices,
)
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero
from bayesnb.utils.parallel import map_chunks


def compute_loo_log_densities(model: CovarianceModel, rows: Rows, observed_masks: list[Bools]) -> Floats:
    """Compute (mask, class, row) leave-one-out log densities from the encoded columns that each mask selects."""
    features, scored_features = model.compute_training_features(rows), model.compute_features(rows)
    downdates = _compute_downdate_vectors(model, features, rows)
    masks = np.array([mask[:, model.feature_columns] & ~np.isnan(scored_features) for mask in observed_masks])
    # Sort by group size, so that each chunk needs little padding.
    order = np.diff(rows.loo_removal_matrix.indptr).argsort(kind="stable")
    scratch_size = len(masks) * (
        model.posterior_mean.size + features.shape[1] * int(np.diff(rows.loo_removal_matrix.indptr).max())
    )

    row_statistics = np.hstack([~np.isnan(features), np.nan_to_num(features)])

    def compute_chunk(chunk: slice) -> Floats:
        scored = np.nan_to_num(scored_features[order[chunk]])
        return _compute_loo_chunk(model, order[chunk], scored, rows, row_statistics, downdates, masks).swapaxes(0, 1)

    return map_chunks(compute_chunk, len(rows), scratch_size // 2, min_chunk_size=4)[order.argsort()].transpose(1, 2, 0)


def _compute_downdate_vectors(model: CovarianceModel, features: Floats, rows: Rows) -> Floats:
    """Compute (row, feature) vectors u such that removing a group subtracts Σ u uᵀ, over its rows, from the scatter.

    If a class of weight W loses weight w with mean residual r̄, then u = √weight × (r + (√(W / (W - w)) - 1) r̄).
    """
    residuals = features - model.moments.mean[rows.labels]
    for class_slice, scatter in model.iter_scatters():
        uses_scatter = (rows.labels >= class_slice.start) & (rows.labels < class_slice.stop)
        residuals[uses_scatter] = scatter.impute_residuals(residuals[uses_scatter])
    removal_matrix = rows.same_class_removal_matrix
    removed_weight, class_weight = removal_matrix.sum(axis=1)[:, None], model.class_weight[rows.labels, None]
    mean_correction = np.sqrt(np.maximum(divide_or_zero(class_weight, class_weight - removed_weight - 1e-9), 1)) - 1
    return np.sqrt(rows.loo_weights)[:, None] * (
        residuals + mean_correction * divide_or_zero(removal_matrix @ residuals, removed_weight)
    )


def _compute_loo_chunk(
    model: CovarianceModel,
    row_indices: Ints,
    features: Floats,
    rows: Rows,
    row_statistics: Floats,
    downdates: Floats,
    masks: Bools,
) -> Floats:
    """Compute (mask, row, class) log densities of `features`, with the groups of `row_indices` left out.

    `row_statistics` has shape (row, 2 × feature): the observed indicators, then the values with 0 for missing ones.
    """
    class_count = len(model.class_weight)
    removal_matrix = rows.build_class_removal_matrix(row_indices, class_count)
    removed_weight = removal_matrix.sum(axis=1).reshape(class_count, -1).T
    removed_count, removed_sum = np.split(
        (removal_matrix @ row_statistics).reshape(class_count, len(row_indices), -1).swapaxes(0, 1), 2, axis=-1
    )
    loo_mean = (model.posterior_count * model.posterior_mean - removed_sum) / np.maximum(
        model.posterior_count - removed_count, FLAT_PRIOR_COUNT
    )
    residuals = features[:, None] - loo_mean
    mean_variance = 1 / np.maximum(1 / model.mean_variance - removed_weight, FLAT_PRIOR_COUNT)
    removed_df = np.minimum(removed_weight, np.maximum(model.class_weight - 1, 0))

    group_rows, is_valid = find_padded_indices(rows.loo_removal_matrix[row_indices] > 0)
    log_densities = np.empty((len(masks), len(row_indices), class_count))
    for class_slice, scatter in model.iter_scatters():
        uses_scatter = (
            is_valid & (rows.labels[group_rows] >= class_slice.start) & (rows.labels[group_rows] < class_slice.stop)
        )
        vectors = downdates[group_rows] * uses_scatter[..., None]
        if vectors.shape[1] > vectors.shape[2]:
            vectors = np.linalg.qr(vectors, mode="r")
        degrees_of_freedom = scatter.degrees_of_freedom - removed_df[:, class_slice].sum(axis=1, keepdims=True)
        squared_mahalanobis, log_determinant = _compute_downdated_forms(
            scatter, residuals[:, class_slice], vectors, masks[:, row_indices]
        )
        squared_mahalanobis, log_determinant = (
            array.reshape(len(masks), len(row_indices), -1) for array in (squared_mahalanobis, log_determinant)
        )
        observed_count = masks[:, row_indices].sum(axis=-1, keepdims=True, dtype=float)
        log_densities[..., class_slice] = compute_student_t_log_density(
            squared_mahalanobis, log_determinant, observed_count, degrees_of_freedom, mean_variance[:, class_slice]
        )
    return log_densities


def _compute_downdated_forms(
    scatter: Scatter, residuals: Floats, downdates: Floats, masks: Bools
) -> tuple[Floats, Floats]:
    """Compute rᵀ B⁻¹ r for (row, class, feature) residuals, and ln|B|, where B = A - UᵀU differs by row.

    With the capacitance matrix C = I - U A⁻¹ Uᵀ, the Woodbury identity gives rᵀ A⁻¹ r + (U A⁻¹ r)ᵀ C⁻¹ (U A⁻¹ r),
    and ln|A| + ln|C|. The results for the (mask, row, feature) `masks` are concatenated along the row axis.
    """
    class_count = residuals.shape[1]
    vectors = np.hstack([residuals, downdates])
    solved, log_determinant = _solve_under_masks(scatter, vectors, masks)
    gram = np.concatenate(downdates @ solved.mT)
    capacitance = np.eye(downdates.shape[1]) - gram[:, :, class_count:]
    eigenvalues, eigenvectors = (
        (capacitance[:, 0], np.ones(capacitance.shape)) if capacitance.shape[1] == 1 else np.linalg.eigh(capacitance)
    )
    eigenvalues = np.maximum(eigenvalues, 1e-9)
    correction = ((eigenvectors.mT @ gram[:, :, :class_count]) ** 2 / eigenvalues[..., None]).sum(axis=1)
    return (
        np.concatenate(np.vecdot(residuals, solved[:, :, :class_count])) + correction,
        log_determinant.ravel() + np.log(eigenvalues).sum(axis=1),
    )


def _solve_under_masks(scatter: Scatter, vectors: Floats, masks: Bools) -> tuple[Floats, Floats]:
    """Apply `scatter.solve` to (row, any, feature) `vectors` under each of the (mask, row, feature) `masks`.

    Masks that hide few features share one solution over their union, with inverse P. Hiding the features h subtracts
    P_h P_hh⁻¹ (P v)_h from it, and adds ln|P_hh| to ln|A|.
    """
    shape, is_observed = (len(masks), *vectors.shape), masks.any(axis=0)
    is_hidden = is_observed & ~masks
    hidden_features = np.flatnonzero(is_hidden.any(axis=(0, 1)))
    is_cheaper = 0 < len(hidden_features) < len(masks) * vectors.shape[1]
    if not is_cheaper or is_hidden.sum(axis=-1).max() >= masks.sum(axis=-1).mean():
        solved, log_determinant = scatter.solve(np.concatenate(vectors * masks[:, :, None]), np.concatenate(masks))
        return solved.reshape(shape), log_determinant.reshape(shape[:2])

    solved, log_determinant = scatter.solve(vectors * is_observed[:, None], is_observed)
    patterns = is_observed[:1] if (is_observed == is_observed[0]).all() else is_observed
    unit_vectors = hidden_features[:, None] == np.arange(shape[-1])
    inverse_rows, _ = scatter.solve((unit_vectors & patterns[:, None]).astype(float), patterns)
    positions, is_valid = (
        array.reshape(*shape[:2], -1) for array in find_padded_indices(np.concatenate(is_hidden[..., hidden_features]))
    )
    hidden_rows = inverse_rows[np.arange(len(patterns))[:, None], positions] * is_valid[..., None]
    indices = hidden_features[positions][:, :, None]
    submatrix = np.where(
        is_valid[..., None] & is_valid[:, :, None], np.take_along_axis(hidden_rows, indices, -1), np.eye(len(indices.T))
    )
    coefficients = np.linalg.solve(submatrix, np.take_along_axis(solved[None], indices, -1).mT)
    masked = (solved - coefficients.mT @ hidden_rows) * masks[:, :, None]
    return masked, log_determinant + np.linalg.slogdet(submatrix)[1]
