"""The hypothesis that one source is the true model, so that it needs neither a stacking weight nor compression.

The stacking weights are fitted to the row sample, so their uncertainty stops falling at its size. If a source is
exact, further rows would have moved its weight to 1 and the others to 0. If none is, that uncertainty is kept,
because the combination is only an approximation. Two Bayes factors decide: one from the labels, and one from the
tails of the Gaussian columns, since a source can be well calibrated although its probabilities are not the true ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.families.protocols import SupportsClassCovariance
from bayesnb.sources.base import Source
from bayesnb.sources.naive.source import NaiveSource
from bayesnb.stacking.margins import expand_margins
from bayesnb.stacking.posterior import StackingModel
from bayesnb.stacking.sampling import sample_posterior
from bayesnb.utils.arrays import Floats, create_rng

MISFIT_SD = 5.0  # of the kurtosis z-score if the columns aren't Gaussian; if they are, it is 1
MIN_ROWS_PER_FEATURE = 3  # of a class whose kurtosis is tested


def compute_exact_probabilities(
    model: StackingModel, sources: Sequence[Source], margin_scale: float, log_prior_odds: float
) -> Floats:
    """Compute the (source,) probabilities of being exact, given the labels of `model`.

    Its margins are compressed by `margin_scale`. `log_prior_odds` are those of a parametric source against `model`.
    """
    uncompressed = replace(model, evidence=expand_margins(model.evidence, margin_scale))
    log_likelihoods = uncompressed.compute_log_likelihoods(np.eye(len(sources))) @ model.row_weights
    log_masses = np.where([source.is_parametric for source in sources], log_likelihoods + log_prior_odds, -np.inf)
    log_marginal_likelihood = sample_posterior(model, create_rng(0, "exact")).log_marginal_likelihood
    return special.softmax(np.append(log_masses, log_marginal_likelihood))[:-1]


def compute_normality_log_odds(naive: NaiveSource, rows: Rows) -> float:
    """Compute the log Bayes factor that the Gaussian columns are jointly normal within each class.

    It uses Mardia's kurtosis: over n normal rows of d features, the mean of the squared Mahalanobis distance's square
    has expectation d (d + 2) (n - 1) / (n + 1) and variance 8 d (d + 2) / n.
    """
    blocks = [posterior.block for posterior in naive.block_posteriors]
    features = np.hstack(
        [np.zeros((len(rows), 0))]
        + [
            block.compute_features(rows.select_columns(block.column_indices))
            for block in blocks
            if isinstance(block, SupportsClassCovariance)
        ]
    )
    is_complete, excess, variance = ~np.isnan(features).any(axis=1), 0.0, 0.0
    for class_index in np.unique(rows.labels):
        class_features = features[is_complete & (rows.labels == class_index)]
        row_count, feature_count = class_features.shape
        if row_count > MIN_ROWS_PER_FEATURE * feature_count > 0:
            orthonormal = np.linalg.qr(class_features - class_features.mean(axis=0))[0]
            squared_distances = row_count * np.vecdot(orthonormal, orthonormal)
            expected = row_count * feature_count * (feature_count + 2)
            excess += squared_distances @ squared_distances - expected * (row_count - 1) / (row_count + 1)
            variance += 8 * expected
    return float(np.log(MISFIT_SD) - excess**2 / variance * (1 - MISFIT_SD**-2) / 2) if variance else 0.0
