"""Pooling across columns finds a few strong columns among many, and keeps many weak ones."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import log_loss

from bayesnb import BayesianNB
from bayesnb.priors.pooling import PooledPrior
from bayesnb.sources.naive import concentration
from tests.helpers import SEED

pytestmark = pytest.mark.filterwarnings("ignore:No class explains")  # among 300,000 values, a few are extreme
LABELS = np.arange(1100) % 2
TRAINING_ROW_COUNT = 100


def compute_test_loss(X):
    model = BayesianNB(random_state=SEED).fit(X[:TRAINING_ROW_COUNT], LABELS[:TRAINING_ROW_COUNT])
    assert model.diagnostics_.converged
    return log_loss(LABELS[TRAINING_ROW_COUNT:], model.predict_proba(X[TRAINING_ROW_COUNT:]))


def simulate_columns(kind, effects):
    """Simulate one column for each entry of `effects`, the class difference of a latent standard normal."""
    latent = np.random.default_rng(0).normal(size=(len(LABELS), len(effects))) + np.outer(LABELS - 0.5, effects)
    return latent if kind == "numeric" else latent > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["numeric", "binary"])
def test_three_strong_columns_survive_300_noise_columns(kind):
    X = simulate_columns(kind, np.r_[np.full(3, 1.5), np.zeros(300)])

    assert compute_test_loss(X) < compute_test_loss(X[:, :3]) + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["numeric", "binary"])
def test_many_weak_columns_are_not_shrunk_away(kind):
    X = simulate_columns(kind, np.full(300, 0.25))
    assert compute_test_loss(X) < 0.6 * np.log(2)


def test_concentration_posterior_matches_importance_sampling():
    rng, grid, draw_count = np.random.default_rng(0), concentration.LOG_CONCENTRATION_GRID, 400_000
    log_likelihood = stats.norm.logpdf(grid, np.array([[6.0], [5.0], [0.0]]), 2)
    log_means = rng.normal(*concentration.LOG_MEAN_PRIOR, draw_count)
    log_values = rng.normal(log_means, concentration.LOG_SD, (3, draw_count))
    grid_indices = np.clip(np.round(log_values - grid[0]).astype(int), 0, len(grid) - 1)
    weights = special.softmax(np.take_along_axis(log_likelihood, grid_indices, axis=1).sum(axis=0))
    expected = [np.bincount(indices, weights, len(grid)) for indices in grid_indices]
    standard_error = 0.5 * np.sqrt((weights**2).sum())
    actual = concentration.compute_concentration_posterior(log_likelihood)
    np.testing.assert_allclose(actual, expected, atol=4 * standard_error)


def test_pooled_posterior_draws_match_importance_sampling():
    prior, rng, draw_count = PooledPrior((1.8, 1.0), (0.1, 0.4)), np.random.default_rng(SEED), 20_000
    likelihood = stats.norm(np.array([[4.0], [3.0], [5.0], [-1.0]]), 1.0)
    log_sds, log_means = rng.normal(0.1, 0.4, 2_000_000), rng.normal(1.8, 1.0, 2_000_000)
    log_values = rng.normal(log_means, np.exp(log_sds), (4, len(log_means)))
    weights = special.softmax(likelihood.logpdf(log_values).sum(axis=0))
    reference = np.vstack([log_sds, log_means, log_values])
    expected_means = reference @ weights
    expected_sds = np.sqrt(reference**2 @ weights - expected_means**2)

    sds, means, values = prior.draw_posterior(likelihood.logpdf(prior.log_grid), 1.0, draw_count, rng)
    actual = np.vstack([np.log(sds), means, np.log(values)])
    relative_error = np.sqrt((weights**2).sum() + 1 / draw_count)
    assert (np.abs(actual.mean(axis=1) - expected_means) < 4 * relative_error * expected_sds).all()
    np.testing.assert_allclose(actual.std(axis=1), expected_sds, rtol=4 * relative_error)
