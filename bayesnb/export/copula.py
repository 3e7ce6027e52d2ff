"""A Gaussian copula that gives the naive source's independent draws the correlations learned by the other sources.

Draws are only reordered, so each column keeps its distribution, and uncorrelated columns keep their order too.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesnb.families.variables import collect_coordinates
from bayesnb.fitting.result import Fit
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.sources.naive.moments import get_column_variables
from bayesnb.sources.protocols import ColumnCorrelations, SupportsCorrelations
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero
from bayesnb.utils.parallel import fill_chunks

MIN_CORRELATION = 0.02  # a column with no larger one is left as it is, which saves most of the time on a wide table
MIN_EIGENVALUE = 1e-6
MIN_CHUNK_VALUES = 2**14  # of one column and class, that are reordered among themselves


def estimate_correlations(fit: Fit, encoded_indices: Ints) -> ColumnCorrelations | None:
    """Estimate each class's correlations among `encoded_indices`. Return None if no column is correlated."""
    estimates = [
        source.estimate_correlations(encoded_indices)
        for source in fit.posterior.active_sources
        if isinstance(source, SupportsCorrelations)
    ]
    if not estimates:
        return None
    base, *alternatives = estimates
    matrices = np.broadcast_to(base.matrices, (len(fit.classes), *base.matrices.shape[1:])).copy()
    for estimate in alternatives:
        if len(estimate.matrices) > 1 and len(estimate.column_indices) > 1:
            positions = base.column_indices.searchsorted(estimate.column_indices)
            class_matrices = _shrink_class_correlations(estimate, matrices[:, positions[:, None], positions])
            matrices = _replace_submatrices(matrices, positions, class_matrices)
    magnitudes = np.abs(matrices - np.eye(matrices.shape[-1])).max(axis=(0, 1), initial=0)
    correlated = np.flatnonzero(magnitudes > MIN_CORRELATION)
    return replace(base, matrices=matrices).select_columns(correlated) if len(correlated) else None


def _shrink_class_correlations(estimate: ColumnCorrelations, shared: Floats) -> Floats:
    """Shrink each class's correlations toward `shared`, by the James-Stein factor of their Fisher transforms."""
    differences = np.arctanh(0.999 * estimate.matrices) - np.arctanh(0.999 * shared)
    column_count = shared.shape[-1]
    mean_square = np.square(differences).sum(axis=(1, 2)) / (column_count * (column_count - 1))
    weights = (1 - divide_or_zero(1, mean_square * estimate.class_counts)).clip(min=0) * (estimate.class_counts > 0)
    return shared + weights[:, None, None] * (estimate.matrices - shared)


def _replace_submatrices(matrices: Floats, positions: Ints, submatrices: Floats) -> Floats:
    """Give the columns at `positions` new correlations, and keep the other columns' regressions on them."""
    previous = matrices[:, positions[:, None], positions]
    slopes = np.linalg.solve(previous, matrices[:, positions])
    covariances = matrices + slopes.mT @ (submatrices - previous) @ slopes
    sds = np.sqrt(np.einsum("kii->ki", covariances))
    return covariances / (sds[:, :, None] * sds[:, None])


def correlate_blocks(fit: Fit, block_posteriors: list[BlockPosterior]) -> list[BlockPosterior]:
    """Reorder each class's draws of each numeric column, so that their means correlate as the columns do."""
    blocks, schema = [posterior.block for posterior in block_posteriors], fit.schema
    feature_positions = {name: index for index, name in enumerate(collect_coordinates(blocks).get("feature", ()))}
    correlations = estimate_correlations(fit, np.flatnonzero(np.isin(schema.names, list(feature_positions))))
    if correlations is None:
        return block_posteriors
    means = get_column_variables(schema, blocks, [posterior.draws for posterior in block_posteriors])["mean"][1]
    order = means[:, [feature_positions[schema.names[index]] for index in correlations.column_indices]].argsort()

    # A column's means correlate across the classes through its hyperparameters. Whitening preserves that.
    scores = _compute_normal_scores(order).swapaxes(0, 1)  # (column, class, draw)
    covariances = scores @ scores.mT / scores.shape[-1]
    whitened = (_compute_matrix_power(covariances, -0.5) @ scores).swapaxes(0, 1)
    mixed = _compute_correlation_root(correlations.matrices, np.sqrt(correlations.informed_fractions)) @ whitened
    scores = (_compute_matrix_power(covariances, 0.5) @ mixed.swapaxes(0, 1)).swapaxes(0, 1)
    permutations = dict(
        zip(correlations.column_indices.tolist(), _reorder_by_scores(order, scores).swapaxes(0, 1), strict=True)
    )
    return [_permute_draws(posterior, schema.parent_indices, permutations) for posterior in block_posteriors]


def _permute_draws(posterior: BlockPosterior, parent_indices: Ints, permutations: dict[int, Ints]) -> BlockPosterior:
    """Apply each input column's (class, draw) permutation to its (class, column or level, draw) parameters."""
    block, draws = posterior.block, dict(posterior.draws)
    parents = parent_indices[block.column_indices]
    level_parents = parents.repeat([len(column.levels) for column in block.columns])
    for name, values in posterior.draws.items():
        if values.ndim == 3:
            draws[name] = values.copy()
            for position, parent in enumerate(parents if values.shape[1] == len(parents) else level_parents):
                if parent in permutations:
                    draws[name][:, position] = np.take_along_axis(values[:, position], permutations[parent], axis=-1)
    return replace(posterior, draws=draws)


def correlate_replicates(fit: Fit, replicates: dict[int, Floats], labels: Ints, rng: np.random.Generator) -> None:
    """Reorder in place the (row, draw) `replicates` of the encoded columns, within each class."""
    correlations = estimate_correlations(fit, np.array(list(replicates), dtype=int))
    if correlations is None:
        return
    columns = [replicates[index] for index in correlations.column_indices.tolist()]
    is_discrete = [fit.schema.encoded_columns[index].kind == "level" for index in correlations.column_indices]
    for class_index in np.unique(labels):
        row_indices, matrix = np.flatnonzero(labels == class_index), correlations.matrices[class_index]
        # Ties attenuate a correlation, so that of the normal scores must be larger.
        attenuation = [
            _compute_attenuation(column[row_indices].ravel()[:MIN_CHUNK_VALUES]) if has_ties else 1
            for column, has_ties in zip(columns, is_discrete, strict=True)
        ]
        root = _compute_correlation_root(matrix, 1 / np.array(attenuation)).astype(np.float32)
        _reorder_class(columns, row_indices, root, int(rng.integers(2**63)))


def _reorder_class(columns: list[Floats], row_indices: Ints, root: Floats, seed: int) -> None:
    def reorder_chunk(draws: slice) -> None:
        values = np.array([column[row_indices, draws].ravel() for column in columns])
        tie_breakers = np.abs(np.spacing(values)) * np.random.default_rng([seed, draws.start]).random(values.shape)
        scores = root @ _compute_normal_scores((values + tie_breakers / 2).argsort(axis=-1))
        for column, reordered in zip(columns, _reorder_by_scores(np.sort(values, axis=-1), scores), strict=True):
            column[row_indices, draws] = reordered.reshape(len(row_indices), -1)

    min_draws = 1 + MIN_CHUNK_VALUES // len(row_indices)
    fill_chunks(reorder_chunk, columns[0].shape[1], len(columns) * len(row_indices), min_draws)


def _compute_attenuation(values: Floats) -> float:
    """Compute the correlation between `values` and their normal scores."""
    if values.min() == values.max():
        return 1
    return float(np.corrcoef(np.sort(values), _compute_normal_scores(np.arange(len(values))))[0, 1])


def _compute_normal_scores(order: Ints) -> Floats:
    """Compute the normal quantile of each value's rank along the last axis, given their `argsort`."""
    quantiles = special.ndtri((np.arange(order.shape[-1]) + 0.5) / order.shape[-1])
    scores = np.empty(order.shape, np.float32)
    np.put_along_axis(scores, order, quantiles, axis=-1)
    return scores


def _reorder_by_scores(sorted_values: NDArray[Any], scores: Floats) -> NDArray[Any]:
    """Arrange `sorted_values` so that they have the ranks of `scores` along the last axis."""
    reordered = np.empty_like(sorted_values)
    np.put_along_axis(reordered, scores.argsort(axis=-1), sorted_values, axis=-1)
    return reordered


def _compute_correlation_root(matrices: Floats, factors: Floats) -> Floats:
    """Compute the symmetric roots of correlation `matrices`, with entry (i, j) multiplied by `factors` i and j."""
    scaled = (matrices * factors[..., None] * factors[..., None, :]).clip(-1, 1)
    root = _compute_matrix_power(np.where(np.eye(scaled.shape[-1], dtype=bool), 1, scaled), 0.5)
    return root / np.linalg.norm(root, axis=-1, keepdims=True)


def _compute_matrix_power(matrices: Floats, exponent: float) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(matrices.astype(float))
    return (eigenvectors * eigenvalues.clip(min=MIN_EIGENVALUE)[..., None, :] ** exponent) @ eigenvectors.mT
