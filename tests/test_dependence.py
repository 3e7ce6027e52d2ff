"""The covariance sources, against SciPy, brute force and simulation."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bayesnb import BayesianNB, Belief, compare
from bayesnb.data.rows import Rows
from bayesnb.sources.covariance.ranks import RankTransform
from bayesnb.sources.covariance.scatter import (
    FLAT_PRIOR_COUNT,
    Scatter,
)
from benchmarks.simulation import (
    SHAPES,
    GaussianClasses,
    compute_dependence_loss_ratio,
    compute_model_loss,
    estimate_probability_coverage,
    estimate_shape_coverage,
)
from tests.helpers import PLAIN, SEED, fit_model, get_findings, get_source


def compute_predictive(source, features, labels, new):
    """Compute each class's Student-t log density of an incomplete row from dense matrices, at the fitted strengths."""
    logs, present = [], ~np.isnan(new)
    for label in range(2):
        scatter, class_features = source.scatters[label % len(source.scatters)], features[labels == label]
        group = (
            [class_features]
            if len(source.scatters) == 2
            else [features[labels == class_index] for class_index in range(2)]
        )
        matrix = scatter.strength * np.eye(len(new)) + sum(
            len(member_features) * np.cov(member_features.T, bias=True) for member_features in group
        )
        degrees_of_freedom, count = (
            scatter.strength + sum(len(member_features) - 1 for member_features in group) + 2,
            len(class_features) + FLAT_PRIOR_COUNT,
        )
        shape = matrix[present][:, present] * (1 + 1 / count) / degrees_of_freedom
        logs.append(
            stats.multivariate_t(class_features.sum(axis=0)[present] / count, shape, degrees_of_freedom).logpdf(
                new[present]
            )
        )
    return np.array(logs)


@pytest.mark.parametrize("groups", [None, np.array([0, 0, 1, 1, 1, 1, 1, 2, 2, 3, 4, 5, 5, 6])])
@pytest.mark.parametrize("column_count", [3, 30])
def test_densities_and_loo_match_brute_force(column_count, groups, rng):
    truth = GaussianClasses.create_random(rng, column_count, correlation=0.7)
    X, y, new = truth.draw_rows(14, rng)[0], np.arange(14) % 2, truth.draw_rows(4, rng)[0]
    new[1:, 0] = new[2, 2] = new[3, 2:] = np.nan
    rows = Rows(X, y, np.ones(len(y)), group_ids=groups)
    # Observed fractions of 0.1, 0.5 and 0.9 exercise the three solvers for missing values.
    masks = [rng.random(X.shape) < fraction for fraction in (0.1, 0.5, 0.9, 1)]
    for mask in masks:
        mask[:, 1] = True
    for source in fit_model(X, y, families=None)._fit.posterior.sources[1:]:
        features = source.compute_features(rows)
        expected = [
            compute_predictive(source, features, y, row) for row in source.compute_features(Rows.from_unlabelled(new))
        ]
        np.testing.assert_allclose(
            source.compute_evidence(Rows.from_unlabelled(new)).centre.T,
            expected,
            rtol=1e-7,
        )
        training_masks = np.not_equal.outer(*[np.arange(14) if groups is None else groups] * 2)
        for mask, actual in zip(masks, source.compute_loo_evidence(rows, masks), strict=True):
            masked = np.where(mask, features, np.nan)
            expected = [
                compute_predictive(source, features[is_training], y[is_training], row)
                for is_training, row in zip(training_masks, masked, strict=True)
            ]
            np.testing.assert_allclose(actual.T, expected, rtol=1e-6)


def test_prior_strength_derivative_matches_finite_difference(rng):
    X, y = GaussianClasses.create_random(rng, 4, correlation=0.6).draw_rows(30, rng)
    source, rows = (
        get_source(fit_model(X, y, families=None), "shared_covariance"),
        Rows(X, y, np.ones(30)),
    )
    (scatter,), features = source.scatters, source.compute_features(rows)
    moved = [
        replace(source, scatters=(replace(scatter, strength=scatter.strength * np.exp(step)),))
        for step in (-0.01, 0.01)
    ]
    lower, higher = (
        np.array([compute_predictive(shifted_source, features, y, row) for row in features]).T
        for shifted_source in moved
    )
    terms = source._compute_row_terms(list(source._iter_quadratic_forms(features)), ~np.isnan(features))
    assert terms.linear[..., -1] == pytest.approx((higher - lower) / 0.02, abs=0.02)


def test_ranks_match_scipy(rng):
    values = np.column_stack([rng.lognormal(size=3000), rng.poisson(1, 3000), rng.normal(size=3000)])
    actual = RankTransform.from_features(values, np.array([True, True, False]))(values)
    assert actual[:, :2] / 12**0.5 + 0.5 == pytest.approx(stats.rankdata(values[:, :2], axis=0) / 3000, abs=0.03)
    assert np.array_equal(actual[:, 2], values[:, 2])


@pytest.mark.parametrize("observed_count", [1, 2, 8])
@pytest.mark.filterwarnings("ignore:No class explains")
def test_stacking_weights_adapt_to_observed_count(observed_count, rng):
    truth = GaussianClasses(np.outer([0, 1], np.full(16, 1.5)), 0.7 + 0.3 * np.eye(16))
    (X, y), (new, labels) = truth.draw_rows(200, rng), truth.draw_rows(1500, rng)
    new[:, observed_count:] = np.nan
    for settings in ({}, PLAIN):
        refit = fit_model(X[:, :observed_count], y, **settings)
        assert compute_model_loss(fit_model(X, y, **settings), new, labels) < 1.03 * compute_model_loss(
            refit, new[:, :observed_count], labels
        )


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.allow_warnings("wild_value", "ignored_values")
def test_intervals_cover_under_misspecified_family(shape):
    assert estimate_shape_coverage(shape, 10, 500) >= 0.7  # the benchmark estimates this more precisely


def test_learned_dependence_wins_on_correlated_columns(rng):
    truth = replace(
        GaussianClasses.create_random(rng, 5, correlation=0.95), means=np.array([[0.0] * 5, [0.3, -0.3, 0.3, -0.3, 0]])
    )
    train, test = truth.draw_rows(80, rng), truth.draw_rows(500, rng)
    models = {name: BayesianNB(dependence=name, random_state=SEED).fit(*train) for name in ("none", "learn")}
    assert compute_model_loss(models["learn"], *test) < 0.6 * compute_model_loss(models["none"], *test)
    assert compare(models).index.tolist() == ["learn", "none"]
    finding = get_findings(models["none"])["correlation"]
    assert finding.columns == ("x0", "x1", "x2", "x3", "x4")
    assert 'dependence="auto"' in finding.message
    assert "correlation" not in get_findings(models["learn"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No class explains")
def test_learned_dependence_costs_little_on_independent_columns():
    assert compute_dependence_loss_ratio(8, rows=50, columns=6) < 1.04


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No class explains")
def test_intervals_have_nominal_coverage_under_correlation():
    assert 0.85 <= estimate_probability_coverage(50, 50, 0.9)[0] <= 0.97


def test_belief_shifts_covariance_source_means(rng):
    X, y = np.array([[0.1, 0.3], [-0.2, 0.1], [0.3, -0.1], [0.0, 0.2], [0.2, 0.0], [-0.1, -0.2]]), [*"aaabbb"]
    priors = {0: {"a": Belief(mean=(-0.21, -0.19)), "b": Belief(mean=(0.19, 0.21))}}
    model = BayesianNB(dependence="learn", priors=priors, random_state=SEED).fit(X, y)
    for source in (get_source(model, "shared_covariance"), get_source(model, "class_covariance")):
        means = source.posterior_mean[:, 0] * source.feature_scale[0] * X[:, 0].std() + X[:, 0].mean()
        np.testing.assert_allclose(means, [-0.2, 0.2], atol=0.01)


def test_missing_values_do_not_attenuate_correlation(rng):
    truth = GaussianClasses.create_random(rng, 6, correlation=0.9)
    residuals = rng.multivariate_normal(np.zeros(6), truth.covariance, 5000)
    residuals[rng.random(residuals.shape) < 0.4] = np.nan
    scatter = Scatter.from_residuals(residuals, np.ones(5000), 5000)
    actual = (np.eye(6) + scatter.factor.T @ scatter.factor) * np.outer(scatter.diagonal, scatter.diagonal) / 5000
    np.testing.assert_allclose(actual, truth.covariance, atol=0.06)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No class explains")  # a few of the 45,000 values are flagged
def test_wide_covariance_is_accurate_within_memory_limit(rng):
    truth = GaussianClasses.create_random(rng, 500, correlation=0.5, shift=0.3)
    train, (X, y) = truth.draw_rows(20, rng), truth.draw_rows(100, rng)
    X[rng.random(X.shape) < 0.1] = np.nan
    tracemalloc.start()
    model = BayesianNB(dependence="learn", random_state=SEED).fit(*train)
    accuracy, (_, peak) = model.score(X, y), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert accuracy > 0.9
    assert peak < 1e9
