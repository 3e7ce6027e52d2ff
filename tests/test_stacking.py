"""The stacking weights' sampler matches brute force, its draws are stratified, and its masks are balanced."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from bayesnb.stacking import sampling
from bayesnb.stacking.exact_sources import MISFIT_SD, compute_normality_log_odds
from bayesnb.stacking.margins import MARGIN_SCALE
from bayesnb.stacking.masks import build_masks
from bayesnb.stacking.posterior import StackingModel
from bayesnb.utils.softmax import fit_softmax
from tests.helpers import PLAIN, SEED, fit_model, get_findings


def make_stacking_model(rng, source_count, row_count):
    """Simulate three classes, and sources that share most of their evidence."""
    labels = rng.integers(3, size=row_count)
    common_evidence = rng.normal(size=(3, row_count)) + (np.arange(3)[:, None] == labels)
    evidence = common_evidence + 0.2 * rng.normal(size=(source_count, 3, row_count))
    prior = np.full(source_count, -1.0), np.full(source_count, 1.2)
    return StackingModel(evidence, np.log([0.2, 0.3, 0.5]), labels, np.ones(row_count), *prior)


def compute_log_likelihood(model, weights):
    logits = np.einsum("gs,skr->gkr", weights, model.evidence) + model.log_proportions[:, None]
    return special.log_softmax(logits, axis=1)[:, model.labels, range(len(model.labels))] @ model.row_weights


def make_correlated_classes(rng, row_count, column_count=4):
    y = np.arange(row_count) % 2
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    return X + np.outer(y, np.linspace(1.2, -0.3, column_count)), y


@pytest.mark.parametrize(("source_count", "row_count"), [(1, 6), (1, 300), (2, 40), (2, 300), (6, 40)])
def test_weight_sample_matches_brute_force(source_count, row_count, rng):
    model = make_stacking_model(rng, source_count, row_count)
    sample = sampling.sample_posterior(model, np.random.default_rng(SEED))
    prior_points = stats.norm(-1, 1.2).ppf(
        stats.qmc.Sobol(source_count, rng=1).random(2**14 if row_count > 40 else 2**16)
    )
    log_likelihoods = compute_log_likelihood(model, np.exp(prior_points))
    probabilities = special.softmax(log_likelihoods)
    mean = probabilities @ prior_points
    sd = np.sqrt(probabilities @ (prior_points - mean) ** 2)
    standard_error = np.sqrt(probabilities @ probabilities + 1 / sample.effective_sample_size)

    draws = np.log(sample.compute_quantiles((np.arange(4000) + 0.5) / 4000))
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 3 * standard_error
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=3 * standard_error)
    expected_log_marginal = special.logsumexp(log_likelihoods) - np.log(len(prior_points))
    assert sample.log_marginal_likelihood == pytest.approx(expected_log_marginal, abs=3 * standard_error)


@pytest.mark.parametrize("row_weight", [1, 1000])
def test_six_similar_sources_reach_the_target_ess(row_weight, rng):
    model = make_stacking_model(rng, 6, 2000)
    model.row_weights[:] = row_weight
    assert sampling.sample_posterior(model, np.random.default_rng(SEED)).effective_sample_size >= sampling.TARGET_ESS


def test_log_likelihood_is_exact_for_extreme_evidence(rng):
    model, weights = make_stacking_model(rng, 2, 50), np.array([[1e-3, 1e-3], [1.0, 2.0], [300.0, 1e4]])
    actual = [model.compute_log_likelihoods(point[None]).sum() for point in weights]
    np.testing.assert_allclose(actual, compute_log_likelihood(model, weights), rtol=1e-5)


def test_fit_softmax_matches_logistic_regression(rng):
    X, row_weights = rng.normal(size=(200, 3)), rng.random(200)
    y = (rng.logistic(size=200) < X @ [4, -1, 0]).astype(int)
    derivatives = np.stack([0 * X.T, X.T], axis=1)
    mode, information = fit_softmax(
        lambda slopes: (np.tensordot(slopes, derivatives, 1), derivatives), y, row_weights, np.zeros(3), np.full(3, 2.0)
    )
    expected = LogisticRegression(alpha=1 / 4, fit_intercept=False, tol=1e-10).fit(X, y, row_weights)
    np.testing.assert_allclose(mode, expected.coef_[0], atol=1e-3)
    variances = row_weights * expected.predict_proba(X).prod(axis=1)
    np.testing.assert_allclose(information, X.T * variances @ X + np.eye(3) / 4, atol=0.01)


@pytest.mark.parametrize("selection", [slice(32), slice(100), slice(None, None, 10), slice(1000, 1064)])
def test_subsets_of_the_draws_represent_every_source_subset(fitted, selection):
    draws = fitted._fit.posterior.stacking_weights.draws[-1]
    subset_ids = np.unique(draws > 0, axis=1, return_inverse=True)[1].ravel()
    selected_ids, proportions = subset_ids[selection], np.bincount(subset_ids) / len(subset_ids)
    counts = np.bincount(selected_ids, minlength=len(proportions))
    assert np.abs(counts - len(selected_ids) * proportions).max() < np.log(len(selected_ids))  # not √n


def test_poor_weight_sample_fails_convergence(rng, monkeypatch):
    X, y = make_correlated_classes(rng, 60)
    assert fit_model(X, y).diagnostics_.weight_ess > 400
    monkeypatch.setattr(sampling, "PROPOSAL_COUNTS", (8,))
    with pytest.warns(UserWarning, match="stacking weights did not converge"):
        model = fit_model(X, y)
    assert not model.diagnostics_.converged
    assert "weight_sample" in get_findings(model)
    assert "Not converged" in str(model)


def test_masks_are_balanced_and_retain_observed_values(rng):
    X, y = make_correlated_classes(rng, 400, column_count=9)
    fit = fit_model(X, y, **PLAIN)._fit
    rows = fit.training_rows.loo_evidence.rows
    single_masks, (mask,) = build_masks(fit.schema, rows, [1, 4])
    assert (np.sum(single_masks, axis=0) == 1).all()  # each value is retained once
    np.testing.assert_allclose(mask.sum(axis=0), 400 * 4 / 9, atol=3)  # independent masks have an sd of 10

    is_observed = rng.random(X.shape) < 0.5
    ((mask,),) = build_masks(fit.schema, rows.mask_values(is_observed), [4])
    np.testing.assert_array_equal((mask & is_observed).sum(axis=1), np.minimum(is_observed.sum(axis=1), 4))


def simulate_elliptical_classes(rng, row_count, degrees_of_freedom):
    """Return X, y and the true P(class 1), for Student-t classes with a shared scale matrix."""
    y, shape = np.arange(row_count) % 2, 0.4 * np.eye(3) + 0.6
    first, second = (stats.multivariate_t(mean, shape, degrees_of_freedom) for mean in ([0, 0, 0], [0.8, 0, -0.4]))
    X = np.where(y[:, None], second.rvs(row_count, rng), first.rvs(row_count, rng))
    return X, y, special.expit(second.logpdf(X) - first.logpdf(X))


@pytest.mark.slow
def test_intervals_shrink_past_the_row_sample_and_cover_if_the_model_is_right(rng):
    rows, _, expected = simulate_elliptical_classes(rng, 300, np.inf)
    small, large = (
        fit_model(*simulate_elliptical_classes(rng, row_count, np.inf)[:2]).predict_interval(rows)[:, 1]
        for row_count in (2000, 128_000)
    )
    assert np.diff(large).mean() < np.diff(small).mean() / 5  # 64 times the rows would ideally give 8
    assert np.mean((large[:, 0] <= expected) & (expected <= large[:, 1])) > 0.6  # of one fit, so the errors correlate


@pytest.mark.allow_warnings("wild_value")
def test_no_source_is_exact_if_the_columns_are_heavy_tailed(rng):
    weights = fit_model(*simulate_elliptical_classes(rng, 20_000, 12)[:2])._fit.posterior.stacking_weights
    assert not (weights.draws == 1).any()
    assert weights.margin_scale == pytest.approx(MARGIN_SCALE)


def test_normality_log_odds_have_the_expected_null_distribution(rng):
    X, y, _ = simulate_elliptical_classes(rng, 600, np.inf)
    fit = fit_model(X, y, **PLAIN)._fit
    rows = fit.training_rows.loo_evidence.rows
    replicates = (replace(rows, values=simulate_elliptical_classes(rng, 600, np.inf)[0]) for _ in range(300))
    log_odds = np.array([compute_normality_log_odds(fit.posterior.naive, replicate) for replicate in replicates])
    squared_z_scores = 2 * (np.log(MISFIT_SD) - log_odds) / (1 - MISFIT_SD**-2)
    assert squared_z_scores.mean() == pytest.approx(1, abs=3 * np.sqrt(2 / 300))
