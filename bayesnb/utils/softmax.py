"""Maximum a posteriori estimation of any model whose class probabilities are a softmax of differentiable logits."""

from collections.abc import Callable

import numpy as np

from bayesnb.utils.arrays import Bools, Floats, Ints, log_normalise

MAX_EVALUATIONS = 200


def fit_softmax(
    compute_logits: Callable[[Floats], tuple[Floats, Floats]],
    labels: Ints,
    row_weights: Floats,
    prior_mean: Floats,
    prior_sd: Floats,
    tolerance: float = 1e-8,
) -> tuple[Floats, Floats]:
    """Maximise Σ_row weight × ln softmax(logits(θ))[label] + ln Normal(θ | prior_mean, prior_sd) by Fisher scoring.

    `compute_logits` maps (parameter,) θ to the (class, row) logits and their (parameter, class, row) derivatives.
    An infinite `prior_sd` is a flat prior. Iteration stops when the squared distance to the mode, in posterior sds,
    is below `tolerance`. Return the mode and the Fisher information there, including the prior's precision.
    """
    true_class, precision = (labels, np.arange(len(labels))), prior_sd**-2.0
    mode, step, best_log_posterior = prior_mean, np.zeros(len(prior_mean)), -np.inf
    information = np.diag(precision)
    for _ in range(MAX_EVALUATIONS):
        logits, derivatives = compute_logits(mode + step)
        log_probabilities, deviation = log_normalise(logits), mode + step - prior_mean
        log_posterior = float(log_probabilities[true_class] @ row_weights - precision @ deviation**2 / 2)
        if not log_posterior > best_log_posterior:
            step = step / 2
            continue
        mode, best_log_posterior, probabilities = mode + step, log_posterior, np.exp(log_probabilities)
        centred = derivatives - np.einsum("pkr,kr->pr", derivatives, probabilities)[:, None]
        gradient = centred[:, *true_class] @ row_weights - precision * deviation
        centred = centred.reshape(len(mode), -1)
        information = centred * (probabilities * row_weights).ravel() @ centred.T + np.diag(precision)
        step = np.linalg.solve(information, gradient)
        if gradient @ step < tolerance:
            break
        step /= max(1, np.abs(step).max())  # a longer step could overflow a parameter on a log scale
    return mode, information


def fit_logistic_regression(
    design: Floats, outcomes: Floats | Bools, offset: Floats | float = 0.0, prior_sd: Floats | float = np.inf
) -> tuple[Floats, Floats]:
    """Return the mode of β in logit P(outcome) = offset + design @ β, and its approximate covariance.

    `design` has shape (row, parameter), `outcomes` may be probabilities, and the prior of β has mean 0.
    """
    weights: Floats = np.concatenate([1.0 - outcomes, outcomes], dtype=float)
    labels, row_indices = np.divmod(np.flatnonzero(weights), len(design))
    derivatives = np.stack([np.zeros(design[row_indices].T.shape), design[row_indices].T], axis=1)
    offsets = np.outer([0, 1], np.broadcast_to(offset, len(design))[row_indices])
    prior_mean = np.zeros(design.shape[1])
    mode, information = fit_softmax(
        lambda coefficients: (offsets + np.tensordot(coefficients, derivatives, 1), derivatives),
        labels,
        weights[weights > 0],
        prior_mean,
        prior_mean + prior_sd,
    )
    return mode, np.linalg.inv(information)
