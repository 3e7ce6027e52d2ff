"""Evidence from correlated columns, under a `CovarianceModel`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import ScatterStatistics
from bayesnb.families.protocols import SupportsClassCovariance, SupportsCovariance, Variables
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.base import (
    ColumnSelection,
    Evidence,
    FitContext,
    LabelledVariables,
    PymcBuilder,
    Source,
    SourceFit,
    SourceWeightPrior,
)
from bayesnb.sources.covariance import leave_one_out
from bayesnb.sources.covariance.correlations import (
    draw_correlations,
    estimate_column_correlations,
    format_pair_names,
    select_scalar_features,
)
from bayesnb.sources.covariance.draws import CovarianceDraws, RowTerms
from bayesnb.sources.covariance.model import (
    CLASS_COVARIANCE,
    RANK_COVARIANCE,
    SHARED_COVARIANCE,
    VARIABLE_NAMES,
    CovarianceModel,
)
from bayesnb.sources.covariance.point_masses import PointMassValues
from bayesnb.sources.covariance.pymc_model import build_covariance_model
from bayesnb.sources.covariance.scatter import (
    STRENGTH_PRIOR,
    Scatter,
    compute_student_t_log_density,
)
from bayesnb.sources.covariance.statistics import build_feature_rows, build_scatter_features, can_store_scatter
from bayesnb.sources.protocols import ColumnCorrelations
from bayesnb.utils.arrays import Bools, Floats, Ints, create_rng, divide_or_zero
from bayesnb.utils.cycles import append_negation, repeat_antithetic
from bayesnb.utils.parallel import map_chunks

# With more classes, each has few rows in the row sample, and the class covariances would dominate the fitting time.
MAX_CLASS_COVARIANCES = 30
DESCRIPTIONS = {
    SHARED_COVARIANCE: "with a covariance shared by the classes",
    RANK_COVARIANCE: "of the predictors' ranks with a shared covariance",
    CLASS_COVARIANCE: "with a covariance for each class",
}
# The shared covariance needs the fewest rows, so the prior mean of its stacking weight is the highest.
JOINT_WEIGHT_OFFSETS = {SHARED_COVARIANCE: -0.5, RANK_COVARIANCE: -1.0, CLASS_COVARIANCE: -2.5}


@dataclass(frozen=True)
class QuadraticForms:
    """Quadratic forms and log densities of a set of rows under one covariance, for the classes that use it."""

    class_slice: slice
    scatter: Scatter
    residuals: Floats  # (row, class, feature): r
    solved_residuals: Floats  # (row, class, feature): A⁻¹ r
    squared_mahalanobis: Floats  # (row, class): rᵀ A⁻¹ r
    log_density: Floats  # (row, class)


@dataclass(frozen=True)
class CovarianceSource(CovarianceModel, Source):
    """A multivariate normal evidence source."""

    @classmethod
    def accumulate_statistics(cls, schema: Schema, rows: Rows, class_count: int) -> ScatterStatistics | None:
        if not can_store_scatter(schema, class_count):
            return None
        return ScatterStatistics.from_features(
            build_scatter_features(schema, rows), rows.labels, rows.weights, class_count
        )

    @classmethod
    def convert_statistics(
        cls, statistics: Any, old_schema: Schema, new_schema: Schema, old_rows: Rows, new_rows: Rows
    ) -> ScatterStatistics | None:
        if not can_store_scatter(new_schema, len(statistics.count)):
            return None
        old_features = build_scatter_features(old_schema, old_rows)
        new_features = build_scatter_features(new_schema, new_rows)
        return statistics.convert_features(old_features, new_features, old_rows.labels)

    @classmethod
    def fit(cls, context: FitContext) -> SourceFit[CovarianceSource]:
        rows = context.observed_rows
        build_rows = partial(build_feature_rows, context.schema, context.statistics, rows)
        masses, sources = PointMassValues.from_rows(context.schema, rows), list[CovarianceSource]()
        for name, posteriors in _select_covariance_blocks(context.block_posteriors, context.calibrate):
            arguments = (name, posteriors, rows, build_rows, context.variates)
            if name == CLASS_COVARIANCE:
                source = ClassCovarianceSource.estimate_parameters(*arguments)
                sources.append(replace(source, point_mass_values=masses if context.calibrate else None))
            else:
                sources.append(CovarianceSource.estimate_parameters(*arguments, masses))
        return SourceFit(tuple(sources))

    @property
    def is_parametric(self) -> bool:
        return self.name != RANK_COVARIANCE

    def describe_model(self) -> str:
        return f"a multivariate normal model {DESCRIPTIONS[self.name]}, under an inverse-Wishart prior"

    def get_weight_prior(self, sample_size: float) -> SourceWeightPrior:
        return SourceWeightPrior(JOINT_WEIGHT_OFFSETS[self.name])

    def _iter_quadratic_forms(self, features: Floats) -> Iterator[QuadraticForms]:
        is_observed = ~np.isnan(features)
        observed_count = is_observed.sum(axis=1, keepdims=True)
        for class_slice, scatter in self.iter_scatters():
            residuals = np.where(is_observed[:, None], features[:, None] - self.posterior_mean[class_slice], 0)
            solved, log_determinant = scatter.solve(residuals, is_observed)
            squared_mahalanobis, mean_variance = np.vecdot(residuals, solved), self.mean_variance[class_slice]
            log_density = compute_student_t_log_density(
                squared_mahalanobis, log_determinant[:, None], observed_count, scatter.degrees_of_freedom, mean_variance
            )
            yield QuadraticForms(class_slice, scatter, residuals, solved, squared_mahalanobis, log_density)

    @cached_property
    def _draws(self) -> CovarianceDraws:
        return CovarianceDraws.from_model(self)

    def _compute_row_terms(self, all_forms: list[QuadraticForms], is_observed: Bools) -> RowTerms:
        row_count, feature_count = is_observed.shape
        term_count = feature_count + 1 + feature_count * (len(all_forms) > 1)
        solved = np.empty((len(self.class_weight), row_count, feature_count), np.float32)
        linear = np.empty((len(self.class_weight), row_count, term_count), np.float32)
        observed_count = is_observed.sum(axis=1)
        for forms in all_forms:
            scatter, classes = forms.scatter, forms.class_slice
            mean_variance, distances = self.mean_variance[classes, None], forms.squared_mahalanobis.T
            total_df = scatter.degrees_of_freedom + observed_count
            precision = total_df / np.hypot(1, distances)
            class_solved = forms.solved_residuals.swapaxes(0, 1)
            solved[classes] = class_solved * np.sqrt(precision / np.sqrt(total_df))[..., None]
            linear[classes, :, :feature_count] = class_solved * np.sqrt(precision * mean_variance)[..., None]
            # dA/dm = I and dν/dm = 1, so dq/dm = -|A⁻¹ r|² and d ln|A|/dm = trace(A⁻¹).
            gradient = total_df * np.vecdot(class_solved, class_solved) / (1 + mean_variance + distances)
            gradient -= is_observed @ scatter.precisions
            gradient += np.log(total_df / scatter.degrees_of_freedom) - np.log1p(distances / (1 + mean_variance))
            linear[classes, :, feature_count] = scatter.strength * gradient / 2
            if len(all_forms) > 1:
                linear[classes, :, feature_count + 1 :] = is_observed / (2 * np.sqrt(total_df[:, None]))
        return RowTerms(solved, linear)

    def compute_evidence(self, rows: Rows) -> Evidence:
        features = self.compute_features(rows)
        all_forms = list(self._iter_quadratic_forms(features))
        terms = self._compute_row_terms(all_forms, ~np.isnan(features))

        def compute_cycle(row_indices: Ints, draw_count: int) -> Floats:
            return append_negation(self._draws.compute_deviations(terms[row_indices], draw_count), draw_count)

        return Evidence(np.array([density for forms in all_forms for density in forms.log_density.T]), compute_cycle)

    def compute_contributions(self, rows: Rows, draw_count: int) -> Floats:
        """Split the evidence among the encoded columns. Return shape (class, row, encoded column, draw).

        Feature j gets its log variance term and the term r_j (A⁻¹ r)_j of the quadratic form. The remainder is split
        equally among the observed features.
        """
        features = self.compute_features(rows)
        is_observed = ~np.isnan(features)[:, None]
        observed_count = is_observed.sum(axis=-1, keepdims=True)
        all_forms, centres = list(self._iter_quadratic_forms(features)), []
        for forms in all_forms:
            feature_terms = forms.residuals * forms.solved_residuals
            squared_mahalanobis = feature_terms.sum(axis=-1, keepdims=True)
            log_kernel = (
                -(forms.scatter.degrees_of_freedom + observed_count)
                / 2
                * np.log1p(squared_mahalanobis / (1 + self.mean_variance[forms.class_slice, None]))
            )
            centre = (
                divide_or_zero(feature_terms, squared_mahalanobis) * log_kernel
                - is_observed * forms.scatter.log_variances / 2
            )
            centre += divide_or_zero(is_observed, observed_count) * (
                forms.log_density[..., None] - centre.sum(axis=-1, keepdims=True)
            )
            centres.append(centre.swapaxes(0, 1))
        deviations = self._draws.split_deviations(self._compute_row_terms(all_forms, is_observed[:, 0]), draw_count)
        column_deviations = repeat_antithetic(self._sum_by_column(deviations), draw_count)
        return self._sum_by_column(np.concatenate(centres))[..., None] + column_deviations

    def _sum_by_column(self, feature_values: Floats) -> Floats:
        """Sum (class, row, feature, ...) values into (class, row, encoded column, ...)."""
        order = self.feature_columns.argsort(kind="stable")
        return np.add.reduceat(
            feature_values[:, :, order], self.feature_columns[order].searchsorted(self.column_indices), axis=2
        )

    def compute_joint_log_density(self, rows: Rows) -> Floats:
        def compute_chunk(chunk: slice) -> Floats:
            return np.hstack(
                [forms.log_density for forms in self._iter_quadratic_forms(self.compute_features(rows[chunk]))]
            )

        return map_chunks(compute_chunk, len(rows), self.posterior_mean.size, min_chunk_size=16).T

    def compute_loo_evidence(self, rows: Rows, observed_masks: list[Bools]) -> Floats:
        return leave_one_out.compute_loo_log_densities(
            self, replace(rows, weights=self.effective_weight_factor * rows.weights), observed_masks
        )

    def estimate_correlations(self, column_indices: Ints) -> ColumnCorrelations:
        return estimate_column_correlations(self, column_indices)

    def get_global_variables(self) -> Variables:
        strength_name, *_, dims = VARIABLE_NAMES[self.name]
        return {strength_name: (dims, np.exp(self.log_strength if dims else self.log_strength[0]))}

    def draw_column_variables(self, selection: ColumnSelection) -> LabelledVariables:
        _, variable_name, pair_dim, dims = VARIABLE_NAMES[self.name]
        features = select_scalar_features(self, selection.column_indices)
        pair_count = math.comb(len(features), 2) * len(self.scatters)
        if not 0 < pair_count <= selection.max_pair_count:
            return LabelledVariables()
        pairs = format_pair_names([selection.schema.names[index] for index in self.feature_columns[features]])
        values = draw_correlations(self, features, create_rng(selection.seed, variable_name))
        return LabelledVariables(
            {variable_name: ((*dims, pair_dim), values if dims else values[0])}, {pair_dim: pairs}, pair_count
        )

    def get_lognormal_priors(self) -> dict[str, tuple[float, float]]:
        return {VARIABLE_NAMES[self.name][0]: STRENGTH_PRIOR}

    def get_pymc_builders(self) -> dict[str, PymcBuilder]:
        return {
            self.name: lambda context: build_covariance_model(
                self, context.get_rows(), context.schema, context.classes.tolist()
            )
        }


@dataclass(frozen=True)
class ClassCovarianceSource(CovarianceSource):
    """A covariance for each class. Its features are transformed columns, so it is a density in the data's units.

    That density is fitted to the continuous values alone. Only its stacked evidence reads a point mass as a number.
    """

    @cached_property
    def _density(self) -> CovarianceSource:
        return replace(self, point_mass_values=None) if self.point_mass_values else self

    def compute_training_features(self, rows: Rows) -> Floats:
        return self._density.compute_features(rows)

    def compute_log_density(self, rows: Rows) -> Floats:
        return self._density.compute_joint_log_density(rows) + self._compute_log_jacobian(rows)

    def compute_loo_log_density(self, rows: Rows) -> Floats:
        return self._density.compute_loo_evidence(rows, [~np.isnan(rows.values)])[0] + self._compute_log_jacobian(rows)

    def _compute_log_jacobian(self, rows: Rows) -> Floats:
        (block,) = self.blocks
        assert isinstance(block, SupportsClassCovariance)
        values = rows.values[:, block.get_feature_columns()]
        return np.sum(block.compute_log_jacobians(values) - np.log(self.feature_scale), axis=1, where=~np.isnan(values))


def _select_covariance_blocks(
    posteriors: Sequence[BlockPosterior], include_shared: bool
) -> Iterator[tuple[str, list[BlockPosterior]]]:
    """Yield the name and the block posteriors of the shared, rank and class covariance sources, where each applies."""
    eligible = [
        posterior
        for posterior in posteriors
        if isinstance(posterior.block, SupportsCovariance) and len(posterior.block.get_feature_columns())
    ]
    if include_shared and eligible:
        yield SHARED_COVARIANCE, eligible
        if any(column.is_ordered for posterior in eligible for column in posterior.block.columns):
            yield RANK_COVARIANCE, eligible
    if include_shared and eligible and posteriors[0].block.class_count > MAX_CLASS_COVARIANCES:
        return
    if gaussian_posteriors := [
        posterior
        for posterior in eligible
        if isinstance(posterior.block, SupportsClassCovariance) and posterior.block.supports_collapsing()
    ][:1]:
        yield CLASS_COVARIANCE, gaussian_posteriors
