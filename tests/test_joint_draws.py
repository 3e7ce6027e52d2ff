"""A draw is one parameter set for all rows and columns, so sums and differences of draws have valid intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesnb import load
from benchmarks.simulation import GaussianClasses
from tests.helpers import fit_model


def flatten_draws(array):
    return array.to_numpy().reshape(-1, *array.shape[2:])


def test_row_draws_are_identical_alone_in_a_batch_and_after_loading(fitted, make_mixed, tmp_path):
    rows = make_mixed(8, seed=2, missing_fraction=0.2)[0]
    draws = fitted.predict_draws(rows)
    np.testing.assert_allclose(fitted.predict_draws(rows[5:6])[:, :, 0], draws[:, :, 5], atol=1e-5)
    fitted.save(tmp_path / "model.nc")
    np.testing.assert_array_equal(load(tmp_path / "model.nc").predict_draws(rows), draws)


def test_deviations_average_zero_and_are_prefix_consistent(rng):
    y = np.arange(90) % 3
    X = pd.DataFrame(rng.gamma(2, 1 + y[:, None], (90, 3)), columns=[*"abc"]).mask(rng.random((90, 3)) < 0.1)
    X["lead"] = ["<1" if value < 1 else f"{value:.2f}" for value in rng.lognormal(y / 2)]
    model = fit_model(X, y)
    posterior, rows = model._fit.posterior, model._encode_rows(X).rows
    for source in posterior.sources:
        evidence = source.compute_evidence(rows)
        deviations = evidence.compute_deviations(np.arange(90), posterior.draw_count)
        np.testing.assert_allclose(deviations.mean(axis=-1), 0, atol=1e-4, err_msg=source.name)
        prefix = evidence.compute_deviations(np.array([7, 3]), 50)
        np.testing.assert_allclose(prefix, deviations[:, [7, 3], :50], atol=1e-4, err_msg=source.name)


def test_censored_values_have_the_tail_probability_of_each_draw(rng):
    y = np.arange(80) % 2
    values = ["<-0.5" if value < -0.5 else f"{value:.3f}" for value in rng.normal(y)]
    model = fit_model({"x": values}, y, families={"x": "gaussian"}, dependence="none", calibrate=False)
    posterior = model.idata_.posterior
    joint = flatten_draws(posterior["proportion"]) * stats.norm.cdf(
        -0.5, *(flatten_draws(posterior[name])[..., 0] for name in ("mean", "sd"))
    )
    actual = flatten_draws(model.predict_draws({"x": ["<-0.5"]}))[:, 0]
    np.testing.assert_allclose(actual, joint / joint.sum(axis=1, keepdims=True), atol=1e-4)


@pytest.fixture(scope="module")
def paired():
    """Two measurements that correlate at 0.95 in class 0 and -0.6 in class 1, and two columns that follow the first."""
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    first, correlation = rng.normal(size=200), np.where(y, -0.6, 0.95)
    second = correlation * first + np.sqrt(1 - correlation**2) * rng.normal(size=200)
    X = pd.DataFrame({"before": 100 + 15 * first + 5 * y, "after": 100 + 15 * second})
    X["status"] = np.where(first + 0.7 * rng.normal(size=200) > 0, "high", "normal")
    X["level"] = np.abs(rng.normal(2, 1, 200))
    return X, y, fit_model(X, y, families={"level": "gaussian"})


@pytest.mark.parametrize("label", [0, 1])
def test_contrast_of_means_matches_paired_t_interval(paired, label):
    X, y, model = paired
    means = model.idata_.posterior["mean"].sel({"class": label})
    actual = np.quantile(means.sel(feature="after") - means.sel(feature="before"), [0.05, 0.95])
    expected = stats.ttest_rel(X["after"][y == label], X["before"][y == label]).confidence_interval(0.9)
    assert 0.8 < np.ptp(actual) / np.ptp(expected) < 1.6  # independent draws give 4.5 and 0.79


def test_correlated_means_keep_each_columns_draws_and_class_difference(paired):
    model = paired[2]
    joint = flatten_draws(model.idata_.posterior["mean"].sel(feature="after"))
    gaussian = next(posterior for posterior in model._fit.posterior.naive.block_posteriors if "sd" in posterior.draws)
    alone = gaussian.block.compute_variables(gaussian.draws)["mean"][1][:, 1].T
    np.testing.assert_array_equal(np.sort(joint, axis=0), np.sort(alone, axis=0))
    assert np.diff(joint).std() == pytest.approx(np.diff(alone).std(), rel=0.05)


@pytest.mark.slow
def test_replicates_keep_class_correlations_and_stay_positive(paired):
    X, y, model = paired
    idata = model.extend_idata()
    for label in (0, 1):
        observed, replicated = (
            np.corrcoef([np.ravel(idata[group][name][..., y == label]) for name in X])
            for group in ("observed_data", "posterior_predictive")
        )
        np.testing.assert_allclose(replicated, observed, atol=0.15)  # the standard error of 100 rows is up to 0.1
    assert idata["posterior_predictive"]["level"].min() > 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No class explains")
def test_intervals_of_differences_and_sums_over_rows_cover(rng):
    covers_difference, covers_sum = [], []
    for _ in range(20):
        truth = GaussianClasses.create_random(rng, 5, correlation=0.5, shift=0.4)
        X = truth.draw_rows(60, rng)[0]
        errors = (
            flatten_draws(fit_model(*truth.draw_rows(100, rng)).predict_draws(X))[..., 0]
            - truth.compute_probabilities(X)[:, 0]
        )
        covers_difference.append(np.quantile(errors[:, :30] - errors[:, 30:], [0.05, 0.95], axis=0).prod(axis=0) < 0)
        covers_sum.append(np.quantile(errors.sum(axis=1), [0.05, 0.95]).prod() < 0)
    assert 0.82 < np.mean(covers_difference) < 0.99  # the standard error is about 0.03
    assert np.mean(covers_sum) >= 0.7  # 0.9 less three standard errors


def test_digit_preference_that_classes_share_is_not_evidence(rng):
    y, pressure = np.arange(400) % 2, rng.normal(130, 17, 400)
    model = fit_model({"pressure": np.where(rng.random(400) < 0.6, pressure.round(-1), pressure.round())}, y)
    trees = model._fit.posterior.naive.get_polya_trees()[0]
    assert trees.log_ratios.std() > 0.4
    assert np.diff(trees.log_ratios, axis=0).std() < 0.15
