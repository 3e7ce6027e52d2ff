"""ArviZ's `log_likelihood` group: the posterior draws of ln p(y | x) for the training rows.

ArviZ leaves out a row by dividing the posterior by p(y | x). That is too little in a generative model, whose
likelihood also includes p(x). So each row's log odds are shifted by a constant, chosen so that ArviZ arrives at the
closed-form leave-one-out value. The variation between draws, which gives Pareto k and p_loo, is the posterior's.
"""

import numpy as np

from bayesnb.export import loo
from bayesnb.export.psis import SmoothedWeights, compute_log_mean, normalise_by_subset
from bayesnb.fitting.result import Fit
from bayesnb.utils.arrays import Floats, Ints, log_sum_exp
from bayesnb.utils.parallel import map_chunks

MIN_LOSS = 1e-9  # nats; with less, the draws of a row would be equal to within rounding
MAX_TAIL_FRACTION = 0.2  # of the draws, in the tail to which ArviZ fits a Pareto distribution


def compute_log_likelihood(fit: Fit, row_indices: Ints) -> Floats:
    """Compute (row, draw) ln p(y | x) for the rows of the sample at `row_indices`."""
    loo_evidence = fit.require_training_rows("idata_").loo_evidence
    rows, expected_log_odds = loo_evidence.rows[row_indices], _to_log_odds(loo.estimate_row_elpd(fit)[row_indices])
    posterior = loo.get_training_posterior(fit)

    def process_chunk(chunk: slice) -> Floats:
        # The odds against the label, o = 1 / p - 1, are linear in the importance ratio 1 / p.
        log_odds = normalise_by_subset(loo.compute_log_odds_against(posterior, rows[chunk]), posterior.stacking_weights)
        log_odds += expected_log_odds[chunk, None]
        smoothed = SmoothedWeights.from_log_ratios(np.logaddexp(0, log_odds))
        estimates = log_sum_exp(smoothed.log_weights - np.logaddexp(0, log_odds), 1)
        # ArviZ reports no k for a constant tail, so a tail whose k has no meaning is flattened.
        if (lacks_k := np.isnan(smoothed.pareto_k)).any():
            limits = np.quantile(log_odds[lacks_k], 1 - MAX_TAIL_FRACTION, axis=1, keepdims=True, method="lower")
            log_odds[lacks_k] = np.minimum(log_odds[lacks_k], limits)
        estimated_log_odds = np.where(lacks_k, compute_log_mean(log_odds), _to_log_odds(estimates))
        return -np.logaddexp(0, log_odds + (expected_log_odds[chunk] - estimated_log_odds)[:, None])

    return map_chunks(process_chunk, len(rows), posterior.log_proportion.size, loo.MIN_CHUNK_ROWS)


def draw_predictive_labels(fit: Fit, row_indices: Ints, log_likelihoods: Floats, rng: np.random.Generator) -> Ints:
    """Draw (row, draw) labels that equal the observed ones with the probabilities in (row, draw) `log_likelihoods`."""
    rows, posterior = (
        fit.require_training_rows("idata_").loo_evidence.rows[row_indices],
        loo.get_training_posterior(fit),
    )
    match_uniform, class_uniform = rng.random((2, *log_likelihoods.shape), np.float32)
    is_match = match_uniform < np.exp(log_likelihoods)
    if len(fit.classes) == 2:
        return np.where(is_match, rows.labels[:, None], 1 - rows.labels[:, None])

    def draw_other_labels(chunk: slice) -> Ints:
        logits = loo.compute_logits(posterior, rows[chunk])
        logits[rows.labels[chunk], np.arange(logits.shape[1])] = -np.inf
        cumulative = np.exp(logits - logits.max(axis=0)).cumsum(axis=0)
        return (cumulative[:-1] <= class_uniform[chunk] * cumulative[-1]).sum(axis=0)

    other_labels = map_chunks(draw_other_labels, len(rows), posterior.log_proportion.size, loo.MIN_CHUNK_ROWS)
    return np.where(is_match, rows.labels[:, None], other_labels)


def _to_log_odds(log_probabilities: Floats) -> Floats:
    """Convert ln p to ln((1 - p) / p)."""
    losses = np.maximum(-log_probabilities, MIN_LOSS)
    return losses + np.log(-np.expm1(-losses))
