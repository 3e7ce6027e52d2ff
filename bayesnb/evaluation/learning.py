"""Learning curves: log loss against training set size, cross-validated and then extrapolated."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesnb.estimator import BayesianNB
from bayesnb.evaluation import metrics
from bayesnb.evaluation.bootstrap import BayesianBootstrap, rank_within_classes, summarise_draws
from bayesnb.evaluation.refits import CrossValidationPlan
from bayesnb.evaluation.rows import select_rows
from bayesnb.evaluation.splits import DEFAULT_FOLD_COUNT
from bayesnb.fitting.settings import validate_probability
from bayesnb.utils.arrays import Floats, Ints, create_rng
from bayesnb.utils.exceptions import InputError

TRAINING_FRACTIONS = (0.3, 0.45, 0.67, 1.0)  # of each split's training rows; successive ratios are 1.5
EXTRAPOLATION_FACTORS = (1, 1.5, 2, 3, 4)  # multiples of the number of rows in X
OFFSET = 0.02  # added before taking the logarithm, to stabilise losses near 0
DRIFT_SD = 0.1  # sd of the deviation from the parametric form, in ln(loss) per unit of ln(size)


def learning_curve(
    model: BayesianNB, X: Any, y: Any, folds: Any = DEFAULT_FOLD_COUNT, *, groups: Any = None, prob: float = 0.9
) -> pd.DataFrame:
    """Estimate the out-of-sample log loss as a function of the training set size.

    Up to four sizes are cross-validated, with one fit per size and fold. The curve is then extrapolated to four times
    the number of rows in X.

    Parameters
    ----------
    model : BayesianNB
        The estimator to clone for each fit. It does not need to be fitted.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Input data.
    y : array-like of shape (n_samples,)
        Class labels.
    folds : int, scikit-learn splitter or list of (train, test) indices, default=5
        The cross-validation splits. An integer gives that many stratified folds.
    groups : array-like of shape (n_samples,), optional
        Group of each row, as in `evaluate`.
    prob : float, default=0.9
        Probability mass of each interval, in (0, 1).

    Returns
    -------
    curve : DataFrame
        Indexed by the training set size, `rows`. `lower` and `upper` bound the interval of `log_loss`.
        `measured` is True for cross-validated sizes and False for extrapolated sizes. `attrs["prob"]` is `prob`.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, learning_curve
    >>> X, y = make_blobs(n_samples=120, centers=2, cluster_std=2, random_state=0)
    >>> curve = learning_curve(BayesianNB(random_state=0), X, y, folds=[(range(90), range(90, 120))])
    >>> curve.index[~curve["measured"]].tolist()
    [120, 180, 240, 360, 480]
    """
    prob = validate_probability("prob", prob)
    plan = CrossValidationPlan.from_data(model, X, y, folds, groups)
    labels = plan.labels
    unit_ids = np.arange(len(labels)) if plan.groups is None else plan.groups
    rng = create_rng(0, "learning curve")
    subsets_by_split = [_create_nested_subsets(train, labels, unit_ids, rng) for train, _ in plan.splits]
    subsets_by_size = list(zip(*subsets_by_split, strict=True))  # indexed by size, then by split
    sizes, size_indices = np.unique(
        [round(np.mean([len(row_indices) for row_indices in subsets])) for subsets in subsets_by_size],
        return_index=True,
    )
    if len(sizes) < 2:
        raise InputError(
            f"learning_curve requires at least 2 distinct training set sizes; got {len(sizes)}. "
            "Add rows or groups to each class."
        )

    test_sets = [test for _, test in plan.splits]
    test_indices = np.concatenate(test_sets)
    probabilities_by_size = []
    with plan.fit_subsets(
        [row_indices for size_index in size_indices for row_indices in subsets_by_size[size_index]], "Refitting"
    ) as fitted_models:
        for _ in sizes:
            probabilities = np.concatenate(
                [next(fitted_models).predict_proba(select_rows(plan.table, test)) for test in test_sets]
            )
            probabilities_by_size.append(probabilities)
    test_labels = labels[test_indices]
    row_scores = None if plan.groups is None else rank_within_classes(probabilities_by_size[-1], test_labels)
    bootstrap = BayesianBootstrap.from_groups(unit_ids[test_indices], True, row_scores)
    measured_losses = [metrics.compute_log_loss(values, test_labels, bootstrap) for values in probabilities_by_size]

    target_sizes = np.round(len(labels) * np.array(EXTRAPOLATION_FACTORS)).astype(int)
    target_sizes = target_sizes[target_sizes > sizes[-1]]
    draws = np.vstack([measured_losses, extrapolate_losses(sizes, np.array(measured_losses), target_sizes, rng)])
    index = pd.Index(np.append(sizes, target_sizes), name="rows")
    table = pd.DataFrame(
        [summarise_draws(size_draws, prob) for size_draws in draws], index, ["log_loss", "lower", "upper"]
    )
    table["measured"], table.attrs["prob"] = index.isin(sizes), prob
    return table


def extrapolate_losses(sizes: Ints, losses: Floats, target_sizes: Ints, rng: np.random.Generator) -> Floats:
    """Extrapolate (size, draw) losses to (target size, draw).

    Each draw is fitted by least squares, weighted by the size n, to

        ln(loss + LOSS_OFFSET) = a - b (1 - n^-c) / c,    b ≥ 0

    A few sizes do not identify c, so it is drawn uniformly from 0 (a power law, with no plateau) to 1.
    Draw 0 is the point estimate, with c = 0.5 and no drift.
    """
    draw_count = losses.shape[1]
    decay_exponents = np.append(0.5, rng.random(draw_count - 1))
    drift = np.append(0, rng.normal(0, DRIFT_SD, draw_count - 1))
    transformed_sizes, transformed_targets = (
        special.boxcox(row_counts[:, None] / sizes[-1], -decay_exponents) for row_counts in (sizes, target_sizes)
    )
    log_losses = np.log(losses + OFFSET)

    weights = sizes / sizes.sum()
    centred_sizes = transformed_sizes - weights @ transformed_sizes
    slope = np.minimum(weights @ (centred_sizes * log_losses) / (weights @ centred_sizes**2), 0)
    forecast = weights @ log_losses + slope * (transformed_targets - weights @ transformed_sizes)
    forecast += drift * np.log(target_sizes / sizes[-1])[:, None]
    return np.maximum(np.exp(forecast) - OFFSET, 0)


def _create_nested_subsets(train: Ints, labels: Ints, unit_ids: Ints, rng: np.random.Generator) -> list[Ints]:
    """Return a stratified subset of `train` for each of TRAINING_FRACTIONS, without splitting any unit."""
    shuffled_ids = rng.permutation(unit_ids.max() + 1)[unit_ids[train]]
    by_class = pd.Series(shuffled_ids).groupby(labels[train])
    # A unit enters at its fractional rank within its class, so every subset contains each class's first unit.
    entry_fractions = (by_class.rank(method="dense") - 1) / by_class.transform("nunique")
    entry_fractions = entry_fractions.groupby(shuffled_ids).transform("min").to_numpy()
    return [train[entry_fractions < fraction] for fraction in TRAINING_FRACTIONS]
