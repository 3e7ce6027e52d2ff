"""Evidence from the class proportions in the leaves of random trees.

Each tree turns a row into one categorical value, its leaf. With p the mean of the leaves' class proportions over the
trees, and π the class proportions of all n rows, the evidence is the log likelihood ratio ln(p / π + 1 / n).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesnb.data.rows import Rows
from bayesnb.sources.base import Evidence, FitContext, PymcBuilder, Source, SourceFit, SourceWeightPrior
from bayesnb.sources.partitions import proportions
from bayesnb.sources.partitions.attribution import sum_changes_by_column
from bayesnb.sources.partitions.draws import DISTINCT_DRAWS, ForestDraws
from bayesnb.sources.partitions.features import RankedRows, SplitFeatures
from bayesnb.sources.partitions.folds import FOLD_COUNT, Folds
from bayesnb.sources.partitions.forest import Forest, Paths
from bayesnb.sources.partitions.growth import grow_forest
from bayesnb.sources.partitions.interactions import find_interactions, sum_split_gains
from bayesnb.sources.partitions.leave_one_out import LooProportions
from bayesnb.sources.partitions.pymc_model import build_partition_model
from bayesnb.sources.partitions.subsamples import encode_extension, find_weight_floors, thin_weights
from bayesnb.sources.protocols import Interactions
from bayesnb.sources.variates import Variates
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero

MIN_ROWS = 16  # with fewer, the prior of the stacking weight is negligible
MIN_ROUNDS, MAX_ROUNDS = 3, 16  # of FOLD_COUNT trees each
ROWS_PER_ROUND = 6  # more trees gain little on a very small table
MAX_COUNT_ENTRIES = 2**21  # trees × rows × classes; many classes get fewer trees, or none
# The prior mean of ln w is JOINT_WEIGHT_OFFSET - WEIGHT_SCALE_ROWS / n, since trees need many rows.
JOINT_WEIGHT_OFFSET, WEIGHT_SCALE_ROWS = -0.8, 30
MASKED_TREE_FRACTION = 0.3  # a masked row has several paths in each tree, so leave-one-out needs fewer trees


@dataclass(frozen=True)
class PartitionSource(Source):
    """A forest of random trees, with conjugate class proportions in each node."""

    features: SplitFeatures
    forest: Forest
    stop_counts: sparse.csr_array  # (node, class): the weight of the training rows whose paths end at each node
    # (class,) floors of `thin_weights`, in the rows that grow the trees and in those that are counted.
    growth_floors: Floats
    count_floors: Floats
    fold_checksum: int  # of the folds that the trees were grown without
    interactions: Interactions
    variates: Variates

    name = "partitions"
    uses_block_posteriors = False

    @classmethod
    def fit(cls, context: FitContext) -> SourceFit[PartitionSource]:
        effective, round_count = context.effective_weights, _select_round_count(context)
        if not context.calibrate or not round_count or len(context.schema.columns) < 2:
            return SourceFit()
        rows, features = effective.rows, SplitFeatures.from_rows(context.schema, effective.rows)
        floors: Floats = np.zeros(context.class_count)
        if len(rows) < context.summary.rows_seen:
            floors = find_weight_floors(rows, effective.inverse_probability_weights, context.class_count)
        source = cls.from_rows(features, rows, floors, round_count, context.variates)
        if extension := encode_extension(context):
            source = source.count_extension(rows, *extension)
        return SourceFit((source,))

    @classmethod
    def from_rows(
        cls, features: SplitFeatures, rows: Rows, weight_floors: Floats, round_count: int, variates: Variates
    ) -> PartitionSource:
        """Grow FOLD_COUNT × `round_count` trees, and count all `rows` in each."""
        values = features.compute_values(rows)
        ranked = RankedRows.from_features(values)
        folds = Folds.from_rows(rows, ranked.compute_hashes(), weight_floors, round_count)
        forest = grow_forest(ranked, rows, folds)
        counts = proportions.count_classes(forest, values, rows.labels, folds.weights, len(weight_floors))
        gains = sum_split_gains(forest, proportions.sum_subtrees(forest, counts), values.shape[1])
        quantiles = ranked.quantiles[ranked.inverse_indices]
        interactions = find_interactions(quantiles, rows.labels, folds.weights, gains, features.parent_indices)
        checksum = folds.compute_checksum()
        return cls(features, forest, counts, weight_floors, weight_floors, checksum, interactions, variates)

    def count_extension(self, sample_rows: Rows, further_rows: Rows, weight_floors: Floats) -> PartitionSource:
        """Return the source with the counts of both the rows that grew the trees and `further_rows`."""
        sample_counts, further_counts = (
            proportions.count_classes(
                self.forest,
                self.features.compute_values(rows),
                rows.labels,
                thin_weights(rows.weights, weight_floors[rows.labels]),
                len(weight_floors),
            )
            for rows in (sample_rows, further_rows)
        )
        return replace(self, stop_counts=sample_counts + further_counts, count_floors=weight_floors)

    @cached_property
    def column_indices(self) -> Ints:
        return np.unique(self.features.columns)

    @cached_property
    def counts(self) -> Floats:
        """The (node, class) counts."""
        return proportions.sum_subtrees(self.forest, self.stop_counts)

    @cached_property
    def means(self) -> Floats:
        """The (node + 1, class) posterior mean proportions. Every root has those of all rows, π."""
        return proportions.compute_means(self.forest, self.counts)

    @cached_property
    def draws(self) -> ForestDraws:
        concentrations = proportions.compute_concentrations(self.forest, self.counts, self.means)
        return ForestDraws.from_concentrations(self.forest, concentrations, self.variates.seed)

    @property
    def ratio_floor(self) -> float:
        """1 / n, which is added to a likelihood ratio, since n rows can't show that it is smaller."""
        return 1 / self.counts[0].sum()

    def describe_model(self) -> str:
        return f"{len(self.forest.roots)} randomised decision trees, with Dirichlet priors on their class proportions"

    def get_weight_prior(self, sample_size: float) -> SourceWeightPrior:
        return SourceWeightPrior(JOINT_WEIGHT_OFFSET, offset=-WEIGHT_SCALE_ROWS / max(sample_size, MIN_ROWS))

    def get_pymc_builders(self) -> dict[str, PymcBuilder]:
        return {
            self.name: lambda context: build_partition_model(
                self.forest, self.counts, self.means, context.classes.tolist()
            )
        }

    def compute_evidence(self, rows: Rows) -> Evidence:
        values = self.features.compute_values(rows)
        return self._compute_path_evidence(values, self.forest.find_paths(values))

    def _compute_path_evidence(self, values: Floats, paths: Paths) -> Evidence:
        root_means, floors = self.means[0], self.means[0] * self.ratio_floor
        exact_means = proportions.average_paths(self.forest, self.means, paths, len(values)) + floors
        draws = self.draws.compute_proportions(paths, len(values))
        draws += floors[:, None, None].astype(np.float32)
        # The draws are rescaled to their exact mean, which removes the Monte Carlo error of the small pool.
        log_scales = np.log((exact_means / root_means).T / draws.mean(axis=-1))
        distinct_indices = np.arange(self.variates.draw_count) % DISTINCT_DRAWS
        draw_fractions = np.bincount(distinct_indices, minlength=DISTINCT_DRAWS) / len(distinct_indices)
        log_means = np.log(draws, out=draws) @ draw_fractions.astype(np.float32)
        draws -= log_means[..., None]
        is_usable = self.features.has_several_columns(values)  # a single value has no interactions
        draws[:, ~is_usable] = 0

        return Evidence(
            (log_scales + log_means) * is_usable, lambda row_indices, draw_count: draws[:, row_indices, :draw_count]
        )

    def compute_contributions(self, rows: Rows, draw_count: int) -> Floats:
        """Split the evidence into (class, row, encoded column, draw), by the splits on each row's paths."""
        values = self.features.compute_values(rows)
        paths = self.forest.find_paths(values)
        evidence = self._compute_path_evidence(values, paths)
        feature_columns = self.column_indices.searchsorted(self.features.columns)
        shape = (len(rows), len(self.column_indices))
        changes = sum_changes_by_column(self.forest, self.means, paths, feature_columns, shape).transpose(2, 0, 1)
        is_observed = np.zeros(shape, dtype=bool)
        is_observed[:, feature_columns] = ~np.isnan(values)
        changes *= is_observed
        # The secant slope of the logarithm converts changes in a proportion to changes in the evidence.
        root_means = self.means[0][:, None, None]
        ratios = np.maximum(changes.sum(axis=-1, keepdims=True) / root_means, self.ratio_floor - 1)
        slopes = np.divide(np.log1p(ratios), ratios, out=np.ones_like(ratios), where=ratios != 0) / root_means
        centre = changes * slopes
        # The remainder, which includes each draw's deviation, is allocated in proportion to the magnitudes.
        magnitudes = is_observed * (np.abs(centre) + 1e-12)
        fractions = divide_or_zero(magnitudes, magnitudes.sum(axis=-1, keepdims=True))
        remainders = (evidence.centre - centre.sum(axis=-1))[..., None]
        remainders = remainders + evidence.compute_deviations(np.arange(len(rows)), draw_count)
        return centre[..., None] + fractions[..., None] * remainders[:, :, None]

    def compute_loo_evidence(self, rows: Rows, observed_masks: list[Bools]) -> Floats:
        """Compute the evidence in the trees that were grown without each row, with its counts subtracted."""
        values, forest, class_count = self.features.compute_values(rows), self.forest, self.counts.shape[1]
        round_count = len(forest.roots) // FOLD_COUNT
        hashes = RankedRows.from_features(values).compute_hashes()
        folds = Folds.from_rows(rows, hashes, self.growth_floors, round_count)
        if folds.compute_checksum() != self.fold_checksum:  # `rows` has other groups, which these trees have split
            regrown = self.from_rows(self.features, rows, self.growth_floors, round_count, self.variates)
            return regrown.compute_loo_evidence(rows, observed_masks)

        if not np.array_equal(self.count_floors, self.growth_floors):
            folds = Folds.from_rows(rows, hashes, self.count_floors, round_count)
        trees = folds.held_out_trees
        group_ids = np.arange(len(rows)) if rows.group_ids is None else rows.group_ids
        class_weights = folds.loo_weights[:, None] * (rows.labels[:, None] == np.arange(class_count))
        paths, row_indices = forest.find_paths(values, trees), np.arange(len(rows))
        loo = LooProportions.from_paths(forest, self.counts, self.means, paths, group_ids, class_weights)
        root_means = loo.average_paths(Paths(row_indices, forest.roots[trees[0]], np.ones(len(rows))), row_indices)

        # The rows under all masks are traversed at once.
        masked_values = np.vstack([self.features.compute_values(rows.mask_values(mask)) for mask in observed_masks])
        masked_rows = np.tile(row_indices, len(observed_masks))
        means = loo.average_paths(paths, row_indices)[masked_rows]
        is_usable = self.features.has_several_columns(masked_values)
        is_changed = is_usable & np.any(np.isnan(masked_values) != np.isnan(values)[masked_rows], axis=1)
        if is_changed.any():
            masked_trees = trees[: math.ceil(MASKED_TREE_FRACTION * round_count), masked_rows[is_changed]]
            masked_paths = forest.find_paths(masked_values[is_changed], masked_trees)
            means[is_changed] = loo.average_paths(masked_paths, masked_rows[is_changed])
        evidence = np.log(means / root_means[masked_rows] + self.ratio_floor) * is_usable[:, None]
        return evidence.reshape(len(observed_masks), len(rows), class_count).swapaxes(1, 2)


def _select_round_count(context: FitContext) -> int:
    """Return the number of rounds of trees, or 0 if there are too few rows or too many classes."""
    effective = context.effective_weights
    distinct_count = len(effective.rows.find_unique()[0])
    affordable_count = MAX_COUNT_ENTRIES // (FOLD_COUNT * distinct_count * context.class_count)
    has_enough_rows = effective.observation_count >= MIN_ROWS and distinct_count >= 2 * context.class_count
    if not has_enough_rows or affordable_count < MIN_ROUNDS:
        return 0
    return int(np.clip(effective.observation_count / ROWS_PER_ROUND, MIN_ROUNDS, min(MAX_ROUNDS, affordable_count)))
