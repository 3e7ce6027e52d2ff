"""Leave-one-out estimates of ln p(y | x), by row or by group. A unit is the row or group that is held out.

Each unit is removed from the class parameters and class proportions in closed form. It is removed from the stacking
weights by ArviZ's Pareto-smoothed importance sampling (PSIS) or, where PSIS is unreliable, by refitting them.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse, special

from bayesnb.data.rows import Rows
from bayesnb.export.psis import SmoothedWeights, compute_log_mean, normalise_by_subset
from bayesnb.export.row_sample import compute_sampling_variance, compute_table_weights, count_table_observations
from bayesnb.fitting.result import Fit
from bayesnb.prediction.posterior import Posterior
from bayesnb.priors.proportions import ClassPrior
from bayesnb.stacking.leave_one_out import LooEvidence, StackingWeights
from bayesnb.stacking.margins import compute_compression_slope
from bayesnb.stacking.model_averaging import draw_model_averaged_weights
from bayesnb.utils.arrays import Bools, Floats, Ints, create_rng, divide_or_zero, log_normalise, log_sum_exp
from bayesnb.utils.datasets import TARGET
from bayesnb.utils.exceptions import InputError, emit_warning
from bayesnb.utils.parallel import map_chunks

MAX_PARETO_K = 0.7
MAX_REFITS = 20  # of the stacking weights, each without an influential row or group
MAX_POINTWISE_COPIES = 100_000  # total copies of weighted rows in the pointwise results
VARIATION_DRAWS = 1000  # with which the effect of the evidence's variation between draws is estimated
MIN_CHUNK_ROWS = 64  # a source has a fixed cost for each chunk


def compute_loo_log_probabilities(
    fit: Fit, loo_evidence: LooEvidence, chunk: slice, weights: StackingWeights | None = None
) -> Floats:
    """Compute (class, row, draw) ln p(k | x) for training rows, each held out of all but the stacking weights."""
    rows, class_count = loo_evidence.rows, len(fit.classes)
    removed_weights = rows.build_class_removal_matrix(chunk, class_count).sum(axis=1).reshape(class_count, -1)
    removed_fractions = divide_or_zero(removed_weights, np.bincount(rows.labels, rows.weights, class_count)[:, None])
    log_class_counts = np.log1p(fit.effective_class_counts[:, None] * (1 - removed_fractions).clip(min=0))
    weights = weights or fit.posterior.stacking_weights
    logits = loo_evidence.compute_logits(np.zeros((class_count, weights.draws.shape[-1])), weights, chunk)
    return log_normalise(logits + log_class_counts[..., None])


def get_training_posterior(fit: Fit) -> Posterior:
    """Return the posterior under the training class proportions, whatever `class_prior` is."""
    return fit.with_class_prior(ClassPrior.create_uniform(len(fit.classes))).posterior


def compute_logits(posterior: Posterior, rows: Rows) -> Floats:
    """Compute the (class, row, draw) logits of `rows`, as prediction does."""
    return posterior.reduce_logits(rows, lambda logits: logits.swapaxes(0, 1)).swapaxes(0, 1)


def compute_log_odds_against(posterior: Posterior, rows: Rows) -> Floats:
    """Compute (row, draw) ln((1 - p) / p), where p is the probability of the row's label. No row is held out."""
    logits, true_class = compute_logits(posterior, rows), (rows.labels, np.arange(len(rows)))
    true_logits = logits[true_class]
    logits[true_class] = -np.inf
    return log_sum_exp(logits, 0) - true_logits


def estimate_row_elpd(fit: Fit) -> Floats:
    """Estimate the (row,) leave-one-out ln p(y | x), without smoothing or refits."""
    loo_evidence = fit.require_training_rows("loo").loo_evidence
    log_likelihoods = _compute_true_class_log_probabilities(fit, loo_evidence)
    unit_ids = _get_unit_ids(loo_evidence.rows, loo_evidence.rows.group_ids)
    log_ratios = _compute_log_ratios(fit, loo_evidence, log_likelihoods, unit_ids)
    row_elpd = compute_log_mean(log_ratios[unit_ids] + log_likelihoods)
    return np.minimum(row_elpd + _compute_variation_effect(fit, loo_evidence), 0)


def compute_loo(fit: Fit) -> Any:
    """Return ArviZ's leave-one-out result, with pointwise values per group or, without groups, per copy of a row."""
    return _compute_loo(fit, fit.require_training_rows("loo").loo_evidence.rows.group_ids)[0]


def compare_fits(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Rank `fits` with `arviz.compare`. Rows that are grouped in any fit are held out together in every fit."""
    import arviz as az

    samples = [fit.require_training_rows("compare").loo_evidence.rows for fit in fits.values()]
    class_weights = [fit.class_weight for fit in fits.values()]
    has_same_labels = all(np.array_equal(samples[0].labels, rows.labels) for rows in samples)
    if (
        len(samples) < 2
        or not has_same_labels
        or not all(np.allclose(class_weights[0], weights) for weights in class_weights)
    ):
        raise InputError(
            "compare requires {name: model} with two or more models fitted to the same rows, "
            "in the same order and with the same weights (sample_weight)."
        )
    group_ids = _merge_group_ids(samples)
    results = {name: _compute_loo(fit, group_ids) for name, fit in fits.items()}
    table = az.compare({name: result for name, (result, _) in results.items()}, round_to="none")
    if group_ids is None:  # ArviZ takes the copies of a sampled row for distinct rows
        best_row_elpd = results[table.index[0]][1]
        variances = [compute_sampling_variance(fits[name], results[name][1] - best_row_elpd) for name in table.index]
        table["dse"] = np.sqrt(table["dse"] ** 2 + variances)
        table["p_worse"] = special.ndtr(-table["elpd_diff"] / table["dse"])
    return table


def _compute_loo(fit: Fit, group_ids: Ints | None) -> tuple[Any, Floats]:
    """Return ArviZ's result, and the (row,) elpd of the row sample."""
    import arviz as az

    loo_evidence = fit.require_training_rows("loo").loo_evidence
    rows, draw_count = loo_evidence.rows, fit.posterior.draw_count
    dim, unit_ids = "row" if group_ids is None else "group", _get_unit_ids(rows, group_ids)
    log_likelihoods = _compute_true_class_log_probabilities(fit, loo_evidence)
    smoothed = SmoothedWeights.from_log_ratios(_compute_log_ratios(fit, loo_evidence, log_likelihoods, unit_ids))
    row_elpd = log_sum_exp(smoothed.log_weights[unit_ids] + log_likelihoods, 1)

    good_k, pareto_k = min(1 - 1 / np.log10(max(draw_count, 2)), MAX_PARETO_K), smoothed.pareto_k.copy()
    unreliable_units = np.argsort(-pareto_k)[: (pareto_k > good_k).sum()]
    for unit_id in unreliable_units[:MAX_REFITS]:
        row_elpd[unit_ids == unit_id] = _refit_weights(fit, loo_evidence, unit_ids == unit_id)
        pareto_k[unit_id] = 0  # the convention of ArviZ's `reloo`
    if (remaining_count := len(unreliable_units) - MAX_REFITS) > 0:
        emit_warning(
            f"Pareto k exceeds {good_k:.2f} for {remaining_count:,} {dim}s after {MAX_REFITS} refits, so loo "
            "may overestimate the elpd. Compare it with cross-validation by `evaluate`."
        )
    row_elpd = np.minimum(row_elpd + _compute_variation_effect(fit, loo_evidence), 0)

    weights, observation_counts = compute_table_weights(fit), count_table_observations(fit)
    copy_counts = _count_copies(observation_counts) if group_ids is None else np.ones(len(pareto_k), dtype=int)
    unit_indices = np.arange(len(copy_counts)).repeat(copy_counts)
    unit_elpd = np.bincount(unit_ids, weights * row_elpd)
    if group_ids is None:
        deviations = row_elpd - unit_elpd.sum() / weights.sum()
        variance = float(weights**2 / observation_counts @ deviations**2) + compute_sampling_variance(fit, row_elpd)
    else:
        variance = len(unit_elpd) * float(unit_elpd.var())

    def label_units(values: Floats, name: str) -> xr.DataArray:
        return xr.DataArray(values[unit_indices], {dim: unit_indices}, name=name)

    has_pareto_k = not np.isnan(pareto_k).all()
    result = az.ELPDDataLOO(
        elpd=unit_elpd.sum(),
        se=np.sqrt(variance),
        p=weights @ (_compute_row_lppd(fit, rows) - row_elpd),
        n_samples=draw_count,
        n_data_points=len(unit_indices),
        scale="log",
        warning=remaining_count > 0,
        good_k=good_k,
        elpd_i=label_units(unit_elpd / copy_counts, TARGET),
        pareto_k=label_units(pareto_k, "pareto_k") if has_pareto_k else None,
        influence_pareto_k=label_units(smoothed.pareto_k, "pareto_k") if has_pareto_k else None,
    )
    return result, row_elpd


def _get_unit_ids(rows: Rows, group_ids: Ints | None) -> Ints:
    return np.arange(len(rows)) if group_ids is None else group_ids


def _compute_row_lppd(fit: Fit, rows: Rows) -> Floats:
    """Compute the (row,) log of the posterior mean of p(y | x), with no row held out."""
    posterior = get_training_posterior(fit)
    return map_chunks(
        lambda chunk: compute_log_mean(-np.logaddexp(0, compute_log_odds_against(posterior, rows[chunk]))),
        len(rows),
        posterior.log_proportion.size,
        MIN_CHUNK_ROWS,
    )


def _compute_true_class_log_probabilities(fit: Fit, loo_evidence: LooEvidence) -> Floats:
    """Compute the (row, draw) leave-one-out log probability of each row's true class."""

    def process_chunk(chunk: slice) -> Floats:
        labels = loo_evidence.rows.labels[chunk]
        return compute_loo_log_probabilities(fit, loo_evidence, chunk)[labels, np.arange(len(labels))]

    return map_chunks(process_chunk, len(loo_evidence.rows), fit.posterior.log_proportion.size)


def _compute_removed_weights(loo_evidence: LooEvidence) -> Floats:
    """Compute the (row,) weight that leaves the stacking weights' likelihood: one copy of a row, or all of a group."""
    rows = loo_evidence.rows
    return loo_evidence.inverse_probability_weights * divide_or_zero(rows.loo_weights, rows.weights).clip(max=1)


def _compute_log_ratios(fit: Fit, loo_evidence: LooEvidence, log_likelihoods: Floats, unit_ids: Ints) -> Floats:
    """Compute the (unit, draw) log importance ratios that remove each unit from the stacking weights."""
    unit_sums = sparse.csr_array((_compute_removed_weights(loo_evidence), (unit_ids, np.arange(len(unit_ids)))))
    return normalise_by_subset(-(unit_sums @ log_likelihoods), fit.posterior.stacking_weights)


def _compute_variation_effect(fit: Fit, loo_evidence: LooEvidence) -> Floats:
    """Compute the (row,) change in ln p(y | x) that the variation of the evidence between draws causes.

    Leave-one-out evidence is a point estimate, so on a wide table it is more confident than predictions for new rows.
    """
    posterior, draw_count = fit.posterior, min(VARIATION_DRAWS, fit.posterior.draw_count)
    # Without margin compression, the evidence of a distant class varies by more than its leave-one-out margin.
    if not posterior.learned_weights:
        return np.zeros(len(loo_evidence.rows))
    weights = replace(posterior.learned_weights, draws=posterior.learned_weights.draws[..., :draw_count])

    def process_chunk(chunk: slice) -> Floats:
        rows, logits = loo_evidence.rows[chunk], compute_loo_log_probabilities(fit, loo_evidence, chunk, weights)
        true_class = (rows.labels, np.arange(len(rows)))
        baseline = compute_log_mean(logits[true_class])
        source_weights = weights.interpolate_draws(loo_evidence.observed_counts[chunk])
        for source, source_weight in zip(posterior.active_sources, source_weights, strict=True):
            evidence = source.compute_evidence(rows)
            slopes = compute_compression_slope(evidence.centre, weights.margin_scale)[..., None]
            logits += source_weight * slopes * evidence.compute_deviations(np.arange(len(rows)), draw_count)
        return compute_log_mean(log_normalise(logits)[true_class]) - baseline

    return map_chunks(process_chunk, len(loo_evidence.rows), len(fit.classes) * draw_count, MIN_CHUNK_ROWS)


def _refit_weights(fit: Fit, loo_evidence: LooEvidence, is_held_out: Bools) -> Floats:
    """Compute ln p(y | x) for the rows in `is_held_out`, after refitting the stacking weights without them."""
    posterior, observed_counts = fit.posterior, fit.posterior.stacking_weights.knots[-1:]
    row_weights = loo_evidence.inverse_probability_weights - _compute_removed_weights(loo_evidence) * is_held_out
    prior = loo_evidence.build_weight_prior(posterior.active_sources, observed_counts[0])
    model = replace(loo_evidence, inverse_probability_weights=row_weights).build_weight_model(prior)
    rng, exact_fractions = create_rng(fit.seed, "weight"), np.zeros(len(prior.sources))
    draws, _ = draw_model_averaged_weights(model, prior, posterior.draw_count, rng, exact_fractions)
    weights = replace(posterior.stacking_weights, knots=observed_counts, draws=draws[None])
    labels = loo_evidence.rows.labels
    log_likelihoods = [
        compute_loo_log_probabilities(fit, loo_evidence, slice(row_index, row_index + 1), weights)[labels[row_index], 0]
        for row_index in np.flatnonzero(is_held_out)
    ]
    return compute_log_mean(np.array(log_likelihoods))


def _count_copies(weights: Floats) -> Ints:
    """Convert (row,) frequency `weights` to positive integer counts, scaled down to about MAX_POINTWISE_COPIES."""
    cumulative = np.round(weights.cumsum() * min(1, MAX_POINTWISE_COPIES / float(weights.sum())))
    return np.diff(cumulative, prepend=0).clip(min=1).astype(int)


def _merge_group_ids(samples: list[Rows]) -> Ints | None:
    """Return the finest grouping that splits no group of any sample, or None if no sample has groups."""
    adjacencies = [rows.loo_removal_matrix for rows in samples if rows.group_ids is not None]
    return (
        sparse.csgraph.connected_components(sum(adjacencies[1:], adjacencies[0]), directed=False)[1]
        if adjacencies
        else None
    )
