"""Leave-one-out (or leave-one-group-out) evidence of the training rows, and the stacking weights fitted to it.

The stacking weights, prediction sets, novelty and `loo` all use this evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.base import Source
from bayesnb.sources.naive.source import NaiveSource, sum_masked_contributions
from bayesnb.stacking.exact_sources import compute_exact_probabilities, compute_normality_log_odds
from bayesnb.stacking.margins import MARGIN_SCALE, compress_margins, expand_margins
from bayesnb.stacking.masks import build_masks
from bayesnb.stacking.model_averaging import draw_model_averaged_weights
from bayesnb.stacking.posterior import StackingModel
from bayesnb.stacking.prior import WeightPrior
from bayesnb.utils.arrays import Floats, Ints, create_rng
from bayesnb.utils.parallel import map_concurrently

KNOT_COUNT = 4  # observed counts at which weights are fitted, from 1 to that of a typical training row


@dataclass(frozen=True)
class StackingWeights:
    """Draws of each source's stacking weight, at several knots of the number of observed values in a row."""

    knots: Floats  # (knot,): observed counts, increasing
    draws: Floats  # (knot, source, draw)
    effective_sample_size: float = np.inf  # of the sample from which the draws were taken; the least over the knots
    margin_scale: float = np.inf  # with which margins are compressed before weighting
    prior: Floats | None = None  # (2, source): the joint prior's mean and sd of ln w, at the last knot

    @classmethod
    def create_unit_weights(cls, source_count: int, column_count: int, draw_count: int) -> StackingWeights:
        """Create weights that all equal 1, as in standard naive Bayes."""
        return cls(np.array([max(column_count, 1.0)]), np.ones((1, source_count, draw_count)))

    def compute_knot_coefficients(self, observed_counts: Ints) -> Floats:
        """Compute the (row, knot) interpolation coefficients for rows with `observed_counts` values.

        Interpolation is linear in the log count. Beyond the last knot, weights are inversely proportional to the count,
        because the training rows don't show that more values add information.
        """
        log_counts, log_knots = np.log(np.maximum(observed_counts, 1)), np.log(self.knots)
        coefficients = np.column_stack([np.interp(log_counts, log_knots, basis) for basis in np.eye(len(log_knots))])
        return coefficients * np.exp(np.minimum(log_knots[-1] - log_counts, 0))[:, None]

    def compute_conditional_draws(self) -> Floats:
        """Compute (source, draw) weights for a complete row, each conditional on its source's being used.

        A draw that omits a source repeats the weight of a draw that uses it. A source that no draw uses has 0.
        """
        conditional_draws = self.draws[-1].copy()
        for weights in conditional_draws:
            if len(used_weights := weights[weights > 0]):
                weights[weights == 0] = np.resize(used_weights, len(weights) - len(used_weights))
        return conditional_draws

    def interpolate_draws(self, observed_counts: Ints, draw_count: int | None = None) -> Floats:
        """Interpolate the first `draw_count` (source, row, draw) weights for rows with `observed_counts` values."""
        return self.compute_knot_coefficients(observed_counts) @ self.draws[..., :draw_count].swapaxes(0, 1)


@dataclass(frozen=True)
class LooEvidence:
    """The leave-one-out evidence of the row sample."""

    rows: Rows  # the row sample, with its effective weights
    inverse_probability_weights: Floats  # (row,): weights under which the sample represents the dataset
    class_proportions: Floats  # (class,): the class proportions under those weights
    evidence: Floats  # (source, class, row), as compressed margins
    observed_counts: Ints  # (row,): the number of observed values
    log_offsets: Floats | None = None  # (class, row): the evidence of outliers, which has no stacking weight

    def build_weight_prior(
        self, sources: Sequence[Source], observed_count: float, prior_scale: float = 1.0
    ) -> WeightPrior:
        """Build the prior of the stacking weights for rows with `observed_count` values."""
        return WeightPrior(
            tuple(sources),
            observed_count,
            float(self.inverse_probability_weights.sum()),
            len(self.class_proportions),
            prior_scale,
        )

    def build_weight_model(self, prior: WeightPrior, evidence: Floats | None = None) -> StackingModel:
        """Build the posterior of the stacking weights.

        `evidence` has shape (mask, source, class, row), and defaults to that of the unmasked rows. Each row's weight is
        divided equally among the masks.
        """
        rows, evidence = self.rows, self.evidence[None] if evidence is None else evidence
        class_count = len(self.class_proportions)
        removed_class_weight = rows.same_class_removal_matrix.sum(axis=1)
        # A row can't be predicted if leaving it out removes its entire class.
        is_usable = np.bincount(rows.labels, rows.weights, class_count)[rows.labels] > removed_class_weight * (1 + 1e-9)
        row_weights, group_ids, mask_count = self.inverse_probability_weights, rows.group_ids, len(evidence)
        loo_exponents = np.minimum(
            row_weights if group_ids is None else np.bincount(group_ids, row_weights)[group_ids], 1
        )
        labels, weights, exponents = (
            np.tile(array[is_usable], mask_count) for array in (rows.labels, row_weights, loo_exponents)
        )
        stacked_evidence = np.concatenate(evidence[..., is_usable], axis=-1)
        return StackingModel(
            stacked_evidence,
            np.log(self.class_proportions),
            labels,
            weights / mask_count,
            *prior.compute_parameters(),
            exponents / mask_count,
        )

    def compute_logits(self, log_proportion: Floats, weights: StackingWeights, row_slice: slice) -> Floats:
        """Compute the (class, row, draw) logits ln π + Σ w e for the rows in `row_slice`."""
        weight_draws = weights.interpolate_draws(self.observed_counts[row_slice], log_proportion.shape[1])
        logits = np.einsum("skr,srd->krd", self.evidence[:, :, row_slice], weight_draws) + log_proportion[:, None]
        return logits if self.log_offsets is None else logits + self.log_offsets[:, row_slice, None]


@dataclass(frozen=True)
class MaskedLooEvidence:
    """Leave-one-out evidence of masked training rows at each knot. The last knot is unmasked."""

    knots: Floats  # (knot,): observed counts
    evidence: list[Floats]  # for each knot, (mask, source, class, row) compressed margins; 0 for an unused source
    margin_scale: float  # of that compression; infinite (no compression) for a single source
    naive_log_densities: Floats  # (class, row, encoded column): log densities under the parametric families
    exact_fractions: Floats  # (source,): of the draws that take the source as the true model

    @classmethod
    def from_sources(
        cls, sources: Sequence[Source], naive: NaiveSource, schema: Schema, rows: Rows, seed: int | None
    ) -> MaskedLooEvidence:
        """Compute the evidence of `rows` under each source. If `seed` is None, only unmasked rows are scored."""
        is_observed = schema.compute_observed_mask(rows)
        last_knot = max(np.quantile(is_observed.sum(axis=1), 0.75, method="higher"), 1)
        knots = np.unique(np.geomspace(1, last_knot, KNOT_COUNT).round()) if seed is not None else np.array([last_knot])
        knot_masks = build_masks(schema, rows, knots[:-1].astype(int).tolist())
        knot_masks.append([np.ones(rows.values.shape, dtype=bool)])
        offsets = np.cumsum([0, *map(len, knot_masks)])
        evidence = np.zeros((offsets[-1], len(sources), naive.class_count, len(rows)))

        def fill_evidence(source: Source) -> Floats | None:
            """Fill in one source's evidence. The naive source also returns its log densities, even if it is unused."""
            first_knot, log_densities = _get_first_knot(source, len(knots)), None
            masks = list(chain.from_iterable(knot_masks[first_knot:]))
            if source is naive:
                log_densities, contributions = naive.compute_loo_contributions(rows)
                column_masks = [mask[:, source.column_indices] for mask in masks]
                source_evidence = sum_masked_contributions(contributions[..., source.column_indices], column_masks)
            else:
                source_evidence = source.compute_loo_evidence(rows, masks)
            evidence[offsets[first_knot] :, [other is source for other in sources]] = source_evidence[:, None]
            return log_densities

        log_densities, *_ = map_concurrently(fill_evidence, [naive, *(s for s in sources[::-1] if s is not naive)])
        assert log_densities is not None
        margin_scale = MARGIN_SCALE if seed is not None and len(sources) > 1 else np.inf
        knot_evidence = np.split(compress_margins(evidence, margin_scale), offsets[1:-1])
        return cls(knots, knot_evidence, margin_scale, log_densities, np.zeros(len(sources)))

    def extrapolate_to_table(
        self,
        loo_evidence: LooEvidence,
        sources: Sequence[Source],
        naive: NaiveSource,
        table_size: float,
        prior_scale: float,
    ) -> tuple[MaskedLooEvidence, LooEvidence]:
        """Allow for the rows beyond the row sample, in a table of effective size `table_size`. See `exact_sources`."""
        prior = loo_evidence.build_weight_prior(sources, self.knots[-1], prior_scale)
        model, log_odds = loo_evidence.build_weight_model(prior), compute_normality_log_odds(naive, loo_evidence.rows)
        probabilities = compute_exact_probabilities(model, sources, self.margin_scale, log_odds)
        size_ratio = max(table_size / prior.effective_sample_size, 1)
        margin_scale = self.margin_scale * size_ratio ** float(probabilities.sum())  # it would bias an exact source
        evidence = [compress_margins(expand_margins(knot, self.margin_scale), margin_scale) for knot in self.evidence]
        exact_fractions = probabilities * (1 - 1 / size_ratio)  # continuous in the number of rows
        return (
            replace(self, evidence=evidence, margin_scale=margin_scale, exact_fractions=exact_fractions),
            replace(loo_evidence, evidence=evidence[-1][0]),
        )

    def draw_weights(
        self, loo_evidence: LooEvidence, sources: Sequence[Source], prior_scale: float, draw_count: int, seed: int
    ) -> StackingWeights:
        """Draw the stacking weights at every knot."""
        draws = np.zeros((len(self.knots), len(sources), draw_count))

        def draw_at_knot(knot_index: int) -> tuple[WeightPrior, float]:
            subset = [i for i, source in enumerate(sources) if _get_first_knot(source, len(self.knots)) <= knot_index]
            prior = loo_evidence.build_weight_prior([sources[i] for i in subset], self.knots[knot_index], prior_scale)
            model = loo_evidence.build_weight_model(prior, self.evidence[knot_index][:, subset])
            # All knots use common random numbers, so that interpolation combines corresponding draws.
            draws[knot_index, subset], effective_size = draw_model_averaged_weights(
                model, prior, draw_count, create_rng(seed, "weight"), self.exact_fractions[subset]
            )
            return prior, effective_size

        priors, effective_sizes = zip(*map_concurrently(draw_at_knot, range(len(self.knots))), strict=True)
        prior_parameters = np.array(priors[-1].compute_parameters())
        return StackingWeights(self.knots, draws, min(effective_sizes), self.margin_scale, prior_parameters)


def _get_first_knot(source: Source, knot_count: int) -> int:
    """Return the index of the first knot at which `source` is used.

    A single value has no correlations, and the covariance sources would treat a rare level as an outlier.
    """
    return int(source.models_dependence and knot_count > 1)
