"""A block with its posterior draws."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from bayesnb.data.hashing import hash_rows_float32
from bayesnb.data.numbers import BELOW
from bayesnb.data.rows import Rows
from bayesnb.families.base import Block
from bayesnb.families.protocols import (
    Draws,
    FeaturePriors,
    SupportsCdf,
    SupportsCollapsing,
    SupportsCovariance,
    SupportsLinearTerms,
    SupportsQuadrature,
)
from bayesnb.inference.quadrature.marginal import draw_column_parameters
from bayesnb.utils.arrays import Floats, Ints, create_rng, log_sum_exp
from bayesnb.utils.parallel import map_chunks
from bayesnb.utils.pickling import OmitsCachedProperties

PREDICTIVE_DRAWS = 32  # hyperparameter draws per predictive density; the class parameters are integrated exactly
IMPORTANCE_SAMPLING_DRAWS = 1024  # more are needed if the class parameters can't be integrated out
FEATURE_PRIOR_DRAWS = 250
MAX_LOO_EVALUATIONS = 2**18  # rows × classes × columns × draws, beyond which leave-one-out takes fewer draws
MIN_TAIL_PROBABILITY = 1e-12


@dataclass(frozen=True)
class BlockPosterior(OmitsCachedProperties):
    """A block's posterior. Methods take rows that hold only the block's columns."""

    block: Block
    draws: Draws  # a wide block stores its per-column parameters for every n-th draw only
    predictive_draw_count: int = PREDICTIVE_DRAWS

    @cached_property
    def retained_draws(self) -> Draws:
        """The draws for which every parameter is stored."""
        return thin_draws(self.draws, min(values.shape[-1] for values in self.draws.values()), None)

    @cached_property
    def term_columns(self) -> Ints | None:
        """The column index of each linear term, or None unless the block is a `SupportsLinearTerms`."""
        return self.block.get_term_columns() if isinstance(self.block, SupportsLinearTerms) else None

    @cached_property
    def feature_priors(self) -> FeaturePriors:
        """The priors that a `SupportsCovariance` block passes to the covariance sources."""
        assert isinstance(self.block, SupportsCovariance)
        return self.block.compute_feature_priors(thin_draws(self.retained_draws, FEATURE_PRIOR_DRAWS, None))

    @cached_property
    def _centred_coefficients(self) -> tuple[Floats, Floats]:
        """The coefficients' mean over the draws, and their deviations from it."""
        assert isinstance(self.block, SupportsLinearTerms)
        coefficients = self.block.compute_coefficients(self.retained_draws)
        mean = coefficients.mean(axis=-1, dtype=float).astype(np.float32)
        return mean, np.subtract(coefficients, mean[..., None], dtype=np.float32)

    @property
    def coefficient_deviations(self) -> Floats:
        """The (class, term, draw) deviations of a linear block's coefficients from their mean."""
        return self._centred_coefficients[1]

    @property
    def is_thinned(self) -> bool:
        return len({values.shape[-1] for values in self.draws.values()}) > 1

    @cached_property
    def _last_selection(self) -> dict[str, Draws]:
        """A cache of one entry, since several groups of a DataTree need the same columns' draws."""
        return {}

    def select_columns(self, column_indices: Ints) -> BlockPosterior:
        """Restrict a `SupportsQuadrature` block to `column_indices`, with a full set of draws.

        Thinned parameters are drawn again, with a seed derived from the global parameters' draws and `column_indices`.
        """
        assert isinstance(self.block, SupportsQuadrature)
        global_draws = {name: values for name, values in self.draws.items() if values.ndim == 1}
        if self.is_thinned:
            seed = int(hash_rows_float32(np.concatenate(list(global_draws.values()))[None])[0])
            key = str(column_indices.tolist())
            if (column_draws := self._last_selection.get(key)) is None:
                column_draws = draw_column_parameters(self.block, global_draws, column_indices, create_rng(seed, key))
                self._last_selection.clear()
                self._last_selection[key] = column_draws
        else:
            column_draws = {
                name: values[..., column_indices, :] for name, values in self.draws.items() if values.ndim > 1
            }
        return replace(self, block=self.block.select_columns(column_indices), draws=global_draws | column_draws)

    def compute_log_likelihoods(self, rows: Rows, draws: Draws, columns: slice = slice(None)) -> Floats:
        """Compute (class, row, column, draw) log densities, or log tail probabilities for censored values."""
        log_likelihoods = self.block.compute_log_density(draws, rows.values, columns)
        if rows.censoring_directions is not None:
            for output_index, column_index in enumerate(range(len(self.block.columns))[columns]):
                if (censored_rows := np.flatnonzero(rows.censoring_directions[:, column_index])).size:
                    log_likelihoods[:, censored_rows, output_index] = self.compute_log_tail_probabilities(
                        rows[censored_rows], draws, column_index
                    )
        return log_likelihoods

    def compute_log_tail_probabilities(self, rows: Rows, draws: Draws, column_index: int) -> Floats:
        """Compute (class, row, draw) ln P(x < limit) or ln P(x > limit), for rows censored at `column_index`."""
        assert isinstance(self.block, SupportsCdf)
        assert rows.censoring_directions is not None
        limits = np.column_stack([rows.values[:, column_index], rows.censoring_directions[:, column_index]])
        unique_limits, inverse_indices = np.unique(limits, axis=0, return_inverse=True)
        is_left_censored = unique_limits[:, 1] == BELOW
        values = np.full((len(unique_limits), len(self.block.columns)), np.nan)
        values[:, column_index] = np.where(
            is_left_censored, np.nextafter(unique_limits[:, 0], -np.inf), unique_limits[:, 0]
        )
        cdf = self.block.compute_cdf(draws, values, slice(column_index, column_index + 1))[:, :, 0]
        tail_probabilities = np.where(is_left_censored[:, None], cdf, 1 - cdf)
        return np.log(np.maximum(tail_probabilities, MIN_TAIL_PROBABILITY))[:, inverse_indices.ravel()]

    def compute_terms(self, values: Floats) -> Floats | None:
        """Compute a linear block's (class or 1, row, term) terms in single precision; None for any other block."""
        if self.term_columns is None:
            return None
        assert isinstance(self.block, SupportsLinearTerms)
        terms = self.block.compute_terms(values).astype(np.float32, copy=False)
        return terms if terms.ndim == 3 else terms[None]

    def compute_expected_log_density(self, values: Floats, terms: Floats | None) -> Floats:
        """Compute the (class, row, column) mean log density over the draws, given the `terms` of `values`."""
        if terms is None:

            def average_chunk(chunk: slice) -> Floats:
                return self.block.compute_log_density(self.retained_draws, values[chunk]).mean(axis=-1).swapaxes(0, 1)

            size_per_row = self.block.observed_count.size * count_draws(self.retained_draws)
            return map_chunks(average_chunk, len(values), size_per_row).swapaxes(0, 1)
        assert isinstance(self.block, SupportsLinearTerms)
        log_base_measure = self.block.compute_log_base_measure(self.retained_draws, values)
        weighted_terms = terms * self._centred_coefficients[0][:, None]
        return self._sum_by_column(weighted_terms) + np.where(np.isnan(values), 0.0, log_base_measure)

    def compute_log_density_deviations(self, values: Floats, expected_log_density: Floats) -> Floats:
        """Compute the (class, row, column, retained draw) deviations of the log densities from their mean."""
        if (terms := self.compute_terms(values)) is None:
            return self.block.compute_log_density(self.retained_draws, values) - expected_log_density[..., None]
        return self._sum_by_column(terms[..., None] * self.coefficient_deviations[:, None])

    def _sum_by_column(self, term_values: Floats) -> Floats:
        """Sum (class, row, term, ...) values into (class, row, column, ...)."""
        assert self.term_columns is not None
        term_counts = np.bincount(self.term_columns)
        if (term_counts == term_counts[0]).all():  # strided sums are several times faster than `reduceat`
            return reduce(np.add, (term_values[:, :, start :: term_counts[0]] for start in range(term_counts[0])))
        return np.add.reduceat(term_values, term_counts.cumsum() - term_counts, axis=2)

    def compute_log_predictive(self, rows: Rows) -> Floats:
        """Compute the (class, row, column) leave-one-out posterior predictive log density of each value.

        The hyperparameter draws also depend on the row, so each has the importance weight 1 / the row's density.
        """
        block = self.block
        is_exact = (
            block.has_closed_form
            if rows.censoring_directions is None
            else block.has_closed_form & ~rows.censoring_directions.any(axis=0)
        )
        log_densities = np.zeros((block.class_count, *rows.values.shape))
        if is_exact.any():
            assert isinstance(block, SupportsCollapsing)
            # The draws dominate the cost of a large leave-one-out, in which their noise averages out.
            affordable_count = MAX_LOO_EVALUATIONS / (1 + rows.weights.sum() * block.observed_count.size)
            draw_count = np.clip(affordable_count, self.predictive_draw_count // 4, self.predictive_draw_count)
            draws = thin_draws(self.retained_draws, int(draw_count))
            compute_predictive, loo_exponents = block.build_loo_predictive(draws, rows), rows.loo_exponents

            def average_draws(chunk: slice) -> Floats:
                log_predictive = compute_predictive(chunk)
                true_class_density = log_predictive[rows.labels[chunk], np.arange(log_predictive.shape[1])]
                return _compute_log_weighted_mean(
                    log_predictive, -loo_exponents[chunk, None, None] * true_class_density
                ).swapaxes(0, 1)

            log_densities = map_chunks(
                average_draws, len(rows), block.observed_count.size * count_draws(draws)
            ).swapaxes(0, 1)
        if not is_exact.all():
            draws = thin_draws(self.retained_draws, IMPORTANCE_SAMPLING_DRAWS)
            for column_index in np.flatnonzero(~is_exact):
                log_densities[:, :, column_index] = self._estimate_log_predictive(
                    rows, draws, slice(column_index, column_index + 1)
                )
        return log_densities

    def _estimate_log_predictive(self, rows: Rows, draws: Draws, column: slice) -> Floats:
        """Estimate one column's (class, row) predictive log density by importance sampling of the class parameters."""

        def compute_chunk(chunk: slice) -> Floats:
            return self.compute_log_likelihoods(rows[chunk], draws, column)[:, :, 0]

        size_per_row = self.block.class_count * count_draws(draws)
        if not rows.weights.any():
            return map_chunks(
                lambda chunk: _compute_log_weighted_mean(compute_chunk(chunk), np.zeros(count_draws(draws))).T,
                len(rows),
                size_per_row,
            ).T
        true_class_density = map_chunks(
            lambda chunk: np.take_along_axis(compute_chunk(chunk), rows.labels[None, chunk, None], 0)[0],
            len(rows),
            size_per_row,
        )
        log_weights = -(rows.loo_removal_matrix @ true_class_density)
        return map_chunks(
            lambda chunk: _compute_log_weighted_mean(compute_chunk(chunk), log_weights[chunk]).T,
            len(rows),
            size_per_row,
        ).T


def _compute_log_weighted_mean(log_values: Floats, log_weights: Floats) -> Floats:
    """Compute the log of the weighted mean of exp(`log_values`) over the draws. Overwrites `log_values`."""
    log_values += log_weights - log_sum_exp(log_weights, -1, keepdims=True)
    return log_sum_exp(log_values, -1)


def count_draws(draws: Draws) -> int:
    """Return the number of draws of the first parameter."""
    return next(iter(draws.values())).shape[-1]


def thin_draws(draws: Draws, max_draws: int, dtype: type | None = float) -> Draws:
    """Return at most `max_draws` evenly spaced draws of each parameter, cast to `dtype` unless it is None."""
    return {
        name: np.asarray(values[..., :: -(-values.shape[-1] // max_draws)], dtype) for name, values in draws.items()
    }
