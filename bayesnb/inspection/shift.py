"""Comparison of new rows with the model's class-conditional means, to detect a shift in the columns."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesnb.export import approximate
from bayesnb.fitting.result import Fit
from bayesnb.inspection.column_distributions import compute_column_density
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero
from bayesnb.utils.exceptions import emit_warning, format_list

MAX_RESIDUAL = 4.0  # in sds from the median residual; larger residuals are winsorised
SIGNIFICANCE_LEVEL = 0.001  # of a warning
MIN_RELEVANT_SHIFT = 0.5  # in within-class sds
NOVELTY_LEVEL = 0.05


@dataclass(frozen=True)
class ClassMoments:
    """The posterior summaries of the numeric columns, each of shape (class, column)."""

    column_indices: Ints
    mean: Floats
    mean_variance: Floats  # posterior variance of the mean
    variance: Floats

    @classmethod
    def from_fit(cls, fit: Fit, level_columns: tuple[str, ...] = ()) -> ClassMoments:
        """Summarise the columns that have a mean, and the `level_columns`, whose levels are numbers."""
        moments, names, means, sds = approximate.compute_column_moments(fit), [], [], []
        if "mean" in moments:
            names, means, sds = moments.indexes["feature"].tolist(), [moments["mean"][0]], [moments["sd"][0]]
        for name in level_columns:
            levels = np.array(fit.schema.discrete_values[name])[:, None]
            probabilities = compute_column_density(fit, name, levels[:, 0], approximate.SUBSAMPLE_DRAWS).to_numpy()[0]
            names.append(name)
            means.append(probabilities @ levels)
            sds.append(np.sqrt(np.maximum(probabilities @ levels**2 - means[-1] ** 2, 1e-12)))
        if not names:
            return cls(np.zeros(0, dtype=int), *np.zeros((3, len(fit.classes), 0)))
        draw_count = min(map(len, means))
        mean, sd = (np.concatenate([draws[:draw_count] for draws in arrays], axis=-1) for arrays in (means, sds))
        lower, median, upper = np.quantile(mean, special.ndtr([-1, 0, 1]), axis=0)  # the draws have heavy tails
        column_indices = {name: index for index, name in enumerate(fit.schema.names)}
        indices = np.array([column_indices[name] for name in names])
        summaries = median, ((upper - lower) / 2) ** 2, np.median(sd, axis=0) ** 2
        is_linear = np.array([fit.schema.columns[index].input_family is None for index in indices])  # not circular
        return cls(indices[is_linear], *(summary[:, is_linear] for summary in summaries))

    def select_values(self, encoded: EncodedTable) -> Floats:
        """Return the (row, column) input values. A column with censored values has no sample mean, and is missing."""
        values = encoded.table.values[:, self.column_indices]
        if (directions := encoded.table.censoring_directions) is None:
            return values
        return np.where(directions[:, self.column_indices].any(axis=0), np.nan, values)


def average_residuals(residuals: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Return the (column,) winsorised means of (row, column) `residuals`, and the weights of the rows in them."""
    precisions = divide_or_zero(~np.isnan(residuals), variances)
    medians = np.ma.median(np.ma.masked_invalid(residuals), axis=0).filled(0) if residuals.size else 0
    bounds = MAX_RESIDUAL * np.sqrt(variances)
    weights = divide_or_zero(precisions, precisions.sum(axis=0))
    return (weights * np.nan_to_num(residuals.clip(medians - bounds, medians + bounds))).sum(axis=0), weights


def warn_if_shifted(fit: Fit, encoded: EncodedTable, novelty: Floats, prevalence_draws: Floats) -> None:
    """Warn if no mixture of the classes explains unlabelled rows, given (class, draw) draws of its proportions."""
    if names := _find_shifted_columns(fit, encoded, prevalence_draws):
        symptom = f"no mixture of the classes explains their mean of {format_list(names, 5)}"
    elif _has_excess_novelty(fit, novelty, prevalence_draws):
        symptom = f"{np.mean(novelty < NOVELTY_LEVEL):.0%} of them have a novelty under {NOVELTY_LEVEL}"
    else:
        return
    emit_warning(
        f"The rows look shifted from the training data: {symptom}. The estimated shares assume that each class's "
        "distribution is unchanged, so they may be biased. Label some of the rows, and call recalibrate.",
        "shift",
    )


def _find_shifted_columns(fit: Fit, encoded: EncodedTable, prevalence_draws: Floats) -> list[str]:
    moments, prevalences = ClassMoments.from_fit(fit), prevalence_draws.mean(axis=1)
    values, mean_draws = moments.select_values(encoded), prevalence_draws.T @ moments.mean
    within_variance, expected = prevalences @ moments.variance, mean_draws.mean(axis=0)
    total_variance = within_variance + prevalences @ (moments.mean - expected) ** 2
    # Winsorising at the range of the class means leaves the rows of a small, distant class unchanged.
    bound_variance = moments.variance.max(axis=0) + (np.ptp(moments.mean, axis=0) / 2) ** 2
    differences, weights = average_residuals(values - expected, bound_variance)
    errors = np.sqrt(
        total_variance * (weights**2).sum(axis=0) + prevalences**2 @ moments.mean_variance + mean_draws.var(axis=0)
    )
    critical_value = -special.ndtri(SIGNIFICANCE_LEVEL / (2 * max(len(errors), 1)))
    is_shifted = np.abs(differences) > np.maximum(critical_value * errors, MIN_RELEVANT_SHIFT * within_variance**0.5)
    return [fit.schema.names[index] for index in moments.column_indices[is_shifted]]


def _has_excess_novelty(fit: Fit, novelty: Floats, prevalence_draws: Floats) -> bool:
    """Test the fraction of novel rows against the most that a change in the class proportions alone could give."""
    from scipy import stats  # slow to import, and not required for prediction

    max_ratio = (prevalence_draws.mean(axis=1) / fit.novelty.class_proportions).max()
    reference_count = len(fit.novelty.anomaly_scores)
    # The p-values are ranks among the training rows, so their true level is itself uncertain.
    level = min(NOVELTY_LEVEL * max_ratio, 0.99)
    null = stats.betabinom(len(novelty), level * reference_count / max_ratio, (1 - level) * reference_count / max_ratio)
    return bool(null.sf(np.sum(novelty < NOVELTY_LEVEL) - 1) < SIGNIFICANCE_LEVEL)
