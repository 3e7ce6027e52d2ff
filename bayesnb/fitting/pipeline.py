"""Fit a model to a training state: sample the blocks, fit the sources and their stacking weights, and run checks."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesnb.data.class_order import check_class_lists
from bayesnb.data.summary import DatasetSummary
from bayesnb.diagnostics.findings import check_fit
from bayesnb.diagnostics.result import Diagnostics
from bayesnb.fitting.result import Fit, TrainingRows, compute_fingerprint, draw_proportions, read_package_versions
from bayesnb.fitting.settings import Settings
from bayesnb.fitting.sources import fit_sources
from bayesnb.fitting.training import TrainingData
from bayesnb.fitting.weights import Weighting
from bayesnb.prediction.conformal import ConformalCalibration, compute_loo_log_probabilities
from bayesnb.prediction.novelty import NoveltyReference
from bayesnb.prediction.outliers import RobustPosterior
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.contamination import Contamination
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.priors.proportions import ClassPrior, estimate_class_proportions
from bayesnb.sources.base import FitContext
from bayesnb.sources.registry import BASE_TYPE
from bayesnb.stacking.leave_one_out import LooEvidence, MaskedLooEvidence, StackingWeights
from bayesnb.utils.arrays import Floats, create_rng
from bayesnb.utils.exceptions import Finding, InputError, format_list, format_value
from bayesnb.utils.limits import check_draw_limit
from bayesnb.weighting.effective_weights import EffectiveWeights
from bayesnb.weighting.pooling import draw_evidence_correlation


def require_two_classes(summary: DatasetSummary) -> None:
    if len(summary.classes) == 1:
        target = format_value(summary.target) if summary.target else "y"
        raise InputError(
            f"The target {target} has one class only, {format_list(summary.classes)}. Add rows of another class."
        )


def fit_model(training: TrainingData, settings: Settings, prior_scale: float = 1.0) -> Fit:
    """Fit the model. `prior_scale` multiplies the scale of every prior, for sensitivity analysis."""
    from bayesnb.inference.runs import combine_runs  # loads Numba and nutpie, which prediction doesn't need

    summary, seed, draw_count = training.summary, settings.seed, settings.sampling.total_draws
    schema = (
        training.inferred_schema.schema.scale_priors(prior_scale)
        if prior_scale != 1
        else training.inferred_schema.schema
    )
    classes = summary.classes
    for name in ("class_prior", "priors"):
        check_class_lists(getattr(settings, name), classes, summary.class_order, name)
    class_prior = ClassPrior.from_settings(settings.class_prior, settings.class_prior_strength, classes).scale_priors(
        prior_scale
    )
    check_draw_limit(
        "The posterior", draw_count * len(classes) * sum(len(column.levels) or 1 for column in schema.encoded_columns)
    )

    sample = summary.sample.limit_size()
    encoded = encode_sample(schema, sample)
    has_all_rows = len(sample) == summary.rows_seen
    weighting = Weighting.from_sample(training, sample, encoded.rows, settings.weight_type)
    effective = weighting.effective

    context = FitContext(
        schema=schema,
        summary=summary,
        effective_weights=effective,
        observed_rows=weighting.build_observed_rows(training, sample),
        sampling=settings.sampling,
        seed=seed,
        prior_scale=prior_scale,
        calibrate=settings.calibrate,
        has_default_families=settings.families in (None, "auto"),
    )
    statistics = weighting.compute_statistics(training)
    fitted = fit_sources(context, statistics, settings.learns_dependence)
    sample_stats, convergence = combine_runs(fitted.sampler_runs)
    log_proportion = draw_proportions(class_prior, effective.effective_class_counts, draw_count, seed)
    contamination = Contamination.from_counts(schema, statistics.by_source[BASE_TYPE].outlier_counts, effective.rows)
    posterior = RobustPosterior(
        schema, settings.sampling.chains, log_proportion, fitted.sources, None, contamination=contamination
    )

    fit_stacking = partial(_fit_stacking, posterior, settings, prior_scale, fitted.stacking_row_factors)
    masked, loo_evidence, stacking_weights = fit_stacking(effective)
    if stacking_weights and effective.ungrouped and (ungrouped_weights := fit_stacking(effective.ungrouped)[2]):
        stacking_weights = _mix_stacking_weights(stacking_weights, ungrouped_weights, effective.group_probability)
    posterior = replace(posterior, learned_weights=stacking_weights)
    loo_evidence = replace(loo_evidence, log_offsets=contamination.compute_loo_evidence(schema, loo_evidence.rows))

    findings: list[Finding] = [*training.inferred_schema.findings, *weighting.findings, *convergence.list_findings()]
    findings += check_fit(posterior, summary, training.statistics.outlier_counts, encoded, settings.learns_dependence)
    findings += fitted.findings
    return Fit(
        target=summary.target,
        classes=classes,
        class_order=summary.class_order,
        class_weight=summary.class_weight,
        effective_class_counts=effective.effective_class_counts,
        class_prior=class_prior,
        rows_seen=summary.rows_seen,
        fingerprint=compute_fingerprint(encoded.rows) if has_all_rows else None,
        seed=seed,
        posterior=posterior,
        calibration=_calibrate_prediction_sets(loo_evidence, posterior),
        novelty=NoveltyReference.from_loo_evidence(posterior, loo_evidence, masked.naive_log_densities),
        group_column=training.inferred_schema.group_column if sample.group_hashes is None else None,
        intraclass_correlation=effective.intraclass_correlation,
        evidence_correlation=(
            _estimate_evidence_correlation(loo_evidence, posterior, seed)
            if effective.intraclass_correlation
            else np.ones(draw_count)
        ),
        diagnostics=Diagnostics.from_convergence(
            convergence, posterior.stacking_weights.effective_sample_size, findings
        ),
        sample_stats=sample_stats,
        versions=read_package_versions(),
        training_rows=TrainingRows(training, loo_evidence, settings.weight_type),
    )


def _fit_stacking(
    posterior: Posterior,
    settings: Settings,
    prior_scale: float,
    row_factors: Floats | float,
    effective: EffectiveWeights,
) -> tuple[MaskedLooEvidence, LooEvidence, StackingWeights | None]:
    """Compute the leave-one-out evidence of `effective.rows` and, if `settings.calibrate`, the stacking weights."""
    rows, row_weights = effective.rows, effective.inverse_probability_weights * row_factors
    sources = posterior.stackable_sources if settings.calibrate else posterior.active_sources
    masked = MaskedLooEvidence.from_sources(
        sources, posterior.naive, posterior.schema, rows, settings.seed if settings.calibrate else None
    )
    proportions = estimate_class_proportions(np.bincount(rows.labels, row_weights, len(posterior.log_proportion)))
    loo_evidence = LooEvidence(rows, row_weights, proportions, masked.evidence[-1][0], posterior.count_observed(rows))
    if not settings.calibrate:
        return masked, loo_evidence, None
    if effective.table_factors.any():
        table_size = float(effective.effective_class_counts.sum())
        masked, loo_evidence = masked.extrapolate_to_table(
            loo_evidence, sources, posterior.naive, table_size, prior_scale
        )
    weights = masked.draw_weights(loo_evidence, sources, prior_scale, posterior.draw_count, settings.seed)
    return masked, loo_evidence, weights


def _mix_stacking_weights(grouped: StackingWeights, ungrouped: StackingWeights, probability: float) -> StackingWeights:
    """Take the fraction `probability` of every prefix of the draws from `grouped`, and the rest from `ungrouped`."""
    is_grouped = np.arange(grouped.draws.shape[-1]) * np.sqrt(2) % 1 < probability
    return replace(
        grouped,
        draws=np.where(is_grouped, grouped.draws, ungrouped.draws),
        effective_sample_size=min(grouped.effective_sample_size, ungrouped.effective_sample_size),
    )


def _calibrate_prediction_sets(loo_evidence: LooEvidence, posterior: Posterior) -> ConformalCalibration:
    return ConformalCalibration.from_loo_probabilities(
        compute_loo_log_probabilities(loo_evidence, posterior.stacking_weights),
        loo_evidence.rows.labels,
        loo_evidence.inverse_probability_weights,
        loo_evidence.class_proportions,
    )


def _estimate_evidence_correlation(loo_evidence: LooEvidence, posterior: Posterior, seed: int) -> Floats:
    """Return (draw,) draws of the intraclass correlation of the weighted evidence."""
    weighted_evidence = np.tensordot(posterior.stacking_weights.draws[-1].mean(axis=-1), loo_evidence.evidence, 1)
    rows = loo_evidence.rows
    return draw_evidence_correlation(
        weighted_evidence, rows.labels, rows.group_ids, posterior.draw_count, create_rng(seed, "likeness")
    )
