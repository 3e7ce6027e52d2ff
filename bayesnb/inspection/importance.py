"""The importance of each column given the others: the increase in leave-one-out log loss when it is missing."""

from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd
from scipy import sparse, stats

from bayesnb.fitting.result import Fit
from bayesnb.fitting.settings import validate_probability
from bayesnb.inspection.models import FittedModel, get_fit
from bayesnb.prediction.outliers import RobustPosterior
from bayesnb.sources.base import Source
from bayesnb.sources.naive.source import sum_masked_contributions
from bayesnb.sources.protocols import SupportsWordContributions
from bayesnb.stacking.leave_one_out import LooEvidence, StackingWeights
from bayesnb.stacking.margins import compress_margins
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero, log_normalise
from bayesnb.utils.parallel import map_chunks, use_threads

MAX_EXACT_COLUMNS = 64  # each costs a leave-one-out pass over the rows
MASKS_PER_PASS = 16
WORDS_PER_ROW = 20  # a document's less influential words are taken to have no effect
# Leave-one-out losses are correlated, since each row also trains the predictions of the rest.
VARIANCE_INFLATION = 2


def compute_feature_importance(model: FittedModel, prob: float = 0.9) -> pd.DataFrame:
    """Measure how much each column adds to the others.

    A column's importance is the increase in the leave-one-out log loss of the training rows when its value is
    missing. So a column that others can replace has an importance near 0, however well it predicts alone.

    Parameters
    ----------
    model : BayesianNB
        A fitted model that stores its training rows.
    prob : float, default=0.9
        Probability mass of each interval, in (0, 1).

    Returns
    -------
    table : DataFrame
        Indexed by column, in descending order of `importance`, in nats per row. `lower` and `upper` bound its interval.
        `approximate` marks the words, and all but the 64 leading columns of a wider table, whose own evidence is
        removed without letting the other columns replace it.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesnb import BayesianNB, inspection
    >>> y = np.arange(60) % 2
    >>> X = np.random.default_rng(0).normal(np.outer(y, [0, 2, 0]))
    >>> inspection.compute_feature_importance(BayesianNB(random_state=0).fit(X, y)).index[0]
    'x1'
    """
    fit, prob = get_fit(model), validate_probability("prob", prob)
    with use_threads(model.n_jobs):
        return tabulate_importance(fit, prob).sort_values("importance", ascending=False, kind="stable")


def compute_input_importances(fit: Fit) -> Floats:
    """Return the importance of each input column, at least 0, since scikit-learn's selectors ignore the sign."""
    importance = tabulate_importance(fit, 0.9)["importance"]
    return importance.reindex(fit.schema.input_columns, fill_value=0).clip(lower=0).to_numpy()


def tabulate_importance(fit: Fit, prob: float) -> pd.DataFrame:
    """Return the importance of the dense columns and then of the words, with intervals."""
    loo, schema = fit.require_training_rows("Feature importance").loo_evidence, fit.schema
    column_count = len(schema.columns)
    increases: Floats = np.zeros((column_count, len(loo.rows)))
    exact_indices = np.arange(column_count)
    _, naive_contributions = fit.posterior.naive.compute_loo_contributions(loo.rows)
    if column_count > MAX_EXACT_COLUMNS:
        increases = _approximate_loss_increases(fit.posterior, loo, naive_contributions)
        scores = np.average(increases, axis=1, weights=loo.inverse_probability_weights)
        if contamination := fit.posterior.contamination:  # a column may inform only through its outliers
            scores += contamination.rates.max(axis=0)
        exact_indices = np.argsort(-scores)[:MAX_EXACT_COLUMNS]
    if column_count:
        increases[exact_indices] = _compute_loss_increases(fit.posterior, loo, naive_contributions, exact_indices)
    matrices = [sparse.csr_array(increases.T)]
    if schema.vocabulary:
        matrices.append(_compute_word_loss_increases(fit.posterior, loo))
    names = pd.Index([*schema.names, *schema.vocabulary], name="column")
    table = _summarise_increases(loo, sparse.hstack(matrices, format="csr"), prob)
    return table.set_axis(names).assign(approximate=~np.isin(np.arange(len(names)), exact_indices))


def _summarise_increases(loo: LooEvidence, increases: sparse.csr_array, prob: float) -> pd.DataFrame:
    """Return the weighted means of (row, column) `increases`, with t intervals over the rows or their groups."""
    rows, weights = loo.rows, loo.inverse_probability_weights / loo.inverse_probability_weights.sum()
    unit_ids = np.arange(len(rows)) if rows.group_ids is None else rows.group_ids
    unit_sums = sparse.csr_array((weights, (unit_ids, np.arange(len(rows))))) @ increases
    unit_weights, means = np.bincount(unit_ids, weights), weights @ increases
    # Σ (sum - weight × mean)², expanded so that the sums stay sparse
    squares = (unit_sums**2).sum(axis=0) - means * (
        2 * unit_weights @ unit_sums - means * (unit_weights @ unit_weights)
    )
    degrees_of_freedom = max(1 / float(unit_weights @ unit_weights) - 1, 1)
    errors = np.sqrt(VARIANCE_INFLATION * np.maximum(squares, 0) * (1 + 1 / degrees_of_freedom))
    half_widths = stats.t.ppf((1 + prob) / 2, degrees_of_freedom) * errors
    return pd.DataFrame({"importance": means, "lower": means - half_widths, "upper": means + half_widths})


def _compute_loss_increases(
    posterior: RobustPosterior, loo: LooEvidence, naive_contributions: Floats, column_indices: Ints
) -> Floats:
    """Compute the (column, row) increases in loss from hiding each of `column_indices`."""
    rows, schema = loo.rows, posterior.schema

    def compute_evidence(source: Source, masks: list[Bools]) -> Floats:
        if source is posterior.naive:
            return sum_masked_contributions(naive_contributions, masks)
        return source.compute_loo_evidence(rows, masks)

    def compute_losses(column_masks: list[Bools]) -> Floats:
        masks = [mask[:, schema.parent_indices] for mask in column_masks]
        evidence = np.stack([compute_evidence(source, masks) for source in posterior.active_sources], axis=1)
        evidence = compress_margins(evidence, posterior.stacking_weights.margin_scale)
        masked_loos = (_mask_evidence(posterior, loo, *pair) for pair in zip(masks, evidence, strict=True))
        return np.array([_compute_losses(_compute_logits(posterior, masked), rows.labels) for masked in masked_loos])

    def hide_column(column_index: int, is_hidden: Bools | bool = True) -> Bools:
        mask = np.ones((len(rows), len(schema.columns)), dtype=bool)
        mask[:, column_index] &= ~np.asarray(is_hidden)
        return mask

    # A source may approximate under a mask, so complete rows are also scored under masks, which alter the other half.
    is_odd = np.arange(len(rows)) % 2 == 1
    complete_losses = np.where(is_odd, *compute_losses([hide_column(0, ~is_odd), hide_column(0, is_odd)]))
    batches = batched(column_indices.tolist(), MASKS_PER_PASS, strict=False)
    return np.vstack([compute_losses(list(map(hide_column, batch))) for batch in batches]) - complete_losses


def _mask_evidence(posterior: RobustPosterior, loo: LooEvidence, mask: Bools, evidence: Floats) -> LooEvidence:
    """Return `loo` with the sources' `evidence` under the (row, encoded column) `mask`, which also hides outliers."""
    rows, log_offsets = loo.rows.mask_values(mask), None
    if posterior.contamination and loo.log_offsets is not None:
        outliers = None if rows.outliers is None else np.where(mask, rows.outliers, np.nan)
        log_offsets = posterior.contamination.compute_loo_evidence(posterior.schema, replace(rows, outliers=outliers))
    return replace(loo, evidence=evidence, observed_counts=posterior.count_observed(rows), log_offsets=log_offsets)


def _approximate_loss_increases(posterior: RobustPosterior, loo: LooEvidence, naive_contributions: Floats) -> Floats:
    """Approximate the (column, row) increases by removing each column's term of the naive evidence."""
    logits = _compute_logits(posterior, loo)
    contributions = naive_contributions - naive_contributions.mean(axis=0)
    totals, evidence = contributions.sum(axis=-1), logits - np.log(loo.class_proportions)[:, None]
    slope = abs(divide_or_zero((totals * evidence).sum(), (totals**2).sum()))  # of the stacked on the naive evidence
    losses = _compute_losses(logits[..., None] - slope * contributions, loo.rows.labels)
    increases = np.zeros((len(posterior.schema.columns), len(loo.rows)))
    np.add.at(increases, posterior.schema.parent_indices, losses.T - _compute_losses(logits, loo.rows.labels))
    return increases


def _compute_word_loss_increases(posterior: RobustPosterior, loo: LooEvidence) -> sparse.csr_array:
    """Compute the (row, word) increases in loss from removing each influential word's evidence."""
    rows, logits = loo.rows, _compute_logits(posterior, loo)
    weights = _average_weights(posterior).interpolate_draws(loo.observed_counts)
    source_weights, words = next(
        (source_weights, source.explain_words(rows, WORDS_PER_ROW))
        for source_weights, source in zip(weights, posterior.active_sources, strict=True)
        if isinstance(source, SupportsWordContributions)
    )

    def compute_chunk(chunk: slice) -> Floats:
        contributions = words.compute_draws(chunk)[:, :, :-1].mean(axis=-1) * source_weights[chunk]
        return _compute_losses(logits[:, chunk, None] - contributions, rows.labels[chunk])

    losses = map_chunks(compute_chunk, len(rows), posterior.log_proportion.size * WORDS_PER_ROW)
    increases, is_word = losses - _compute_losses(logits, rows.labels)[:, None], words.word_indices >= 0
    coordinates = is_word.nonzero()[0], words.word_indices[is_word]
    return sparse.csr_array((increases[is_word], coordinates), (len(rows), len(posterior.schema.vocabulary)))


def _average_weights(posterior: RobustPosterior) -> StackingWeights:
    """Return the stacking weights with their posterior mean as the only draw."""
    return replace(posterior.stacking_weights, draws=posterior.stacking_weights.draws.mean(axis=-1, keepdims=True))


def _compute_logits(posterior: RobustPosterior, loo: LooEvidence) -> Floats:
    """Compute the (class, row) leave-one-out logits at the mean stacking weights."""
    return loo.compute_logits(np.log(loo.class_proportions)[:, None], _average_weights(posterior), slice(None))[..., 0]


def _compute_losses(logits: Floats, labels: Ints) -> Floats:
    """Compute the (row, ...) log losses of (class, row, ...) `logits`."""
    return -log_normalise(logits)[labels, np.arange(len(labels))]
