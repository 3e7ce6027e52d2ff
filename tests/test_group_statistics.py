"""Detection of repeated measures, intraclass correlation and effective sample size."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from bayesnb.data.parsing import parse_table
from bayesnb.data.rows import Rows
from bayesnb.data.sample import RowSample
from bayesnb.preprocessing.identifiers import find_group_column
from bayesnb.weighting.effective_weights import compute_effective_weights
from bayesnb.weighting.groups import MAX_PROBABILITY, GroupHypothesis, has_serial_correlation, infer_groups
from bayesnb.weighting.intraclass_correlation import (
    LOCATION_MEAN,
    LOCATION_SD,
    LOGIT_SCALE,
    _convert_to_numbers,
    find_units,
    fit_intraclass_correlation,
)
from bayesnb.weighting.observations import count_observations
from bayesnb.weighting.pooling import draw_evidence_correlation, pool_group_evidence
from tests.helpers import SEED


def simulate_subjects(rng, sizes, column_count, correlation):
    """Return unit-variance noise for subjects with `sizes` rows, alternating labels, and group ids."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    shared, residuals = (
        rng.normal(size=(len(sizes), column_count))[groups],
        rng.normal(size=(len(groups), column_count)),
    )
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * residuals, groups % 2, groups


def make_level_mask(values):
    return np.zeros(values.shape[1], dtype=bool)


def find_close_rows(values, labels):
    return infer_groups(values, make_level_mask(values), labels)


def weight_groups(values, labels, group_ids):
    rows = Rows(values, labels, np.ones(len(labels)))
    observations = count_observations(rows, "auto", has_groups=True)
    return compute_effective_weights(
        rows,
        rows.weights,
        labels.max() + 1,
        observations,
        GroupHypothesis(group_ids),
        (values, make_level_mask(values)),
    )


def find_subject_column(labels, declared=(), **columns):
    table = parse_table(pd.DataFrame(columns), {})
    return find_group_column(RowSample(table, labels, np.ones(len(labels)), np.zeros(len(labels))), declared)


def test_subject_column_requires_name_and_values(rng):
    ids = np.repeat(np.arange(30), 4)
    fixed, varying, text = rng.integers(2, size=30)[ids], rng.integers(2, size=120), [f"P{subject}" for subject in ids]
    assert find_subject_column(varying, patient_id=text) == "patient_id"
    assert find_subject_column(varying, Subject=ids) == "Subject"
    assert find_subject_column(fixed, cage_id=text) == "cage_id"
    assert find_subject_column(fixed, cage_no=ids) == "cage_no"
    assert find_subject_column(fixed, days=7 * ids, patientID=ids) == "patientID"
    assert find_subject_column(fixed, ["patient_id"], patient_id=text) is None
    customers = np.r_[np.arange(1640), rng.integers(1640, size=360)]
    assert find_subject_column(rng.integers(2, size=2000), customer_id=customers) == "customer_id"
    assert find_subject_column(fixed, genus=text, birth_weight=3000 + 7 * ids) is None
    assert find_subject_column(varying, site_id=text) is None


def test_predictive_columns_are_not_subject_columns(rng):
    labels = np.arange(300) % 3
    columns = {"risk_index": 20 * labels + rng.integers(20, size=300), "visit_no": np.arange(300) // 20}
    assert find_subject_column(labels, id=np.arange(300), **columns) is None


def test_levels_nested_in_classes_are_hypothetical_groups(rng):
    values, labels, groups = simulate_subjects(rng, [4] * 30, 3, 0)
    hypothesis = infer_groups(np.column_stack([values, groups]), np.arange(4) == 3, labels)
    assert adjusted_rand_score(groups, hypothesis.group_ids) == 1
    assert 0 < hypothesis.probability < 1


def test_clusters_that_span_classes_are_not_groups(rng):
    values, labels, _ = simulate_subjects(rng, [12] * 40, 6, 0.998)
    assert find_close_rows(values, labels).probability == MAX_PROBABILITY
    assert find_close_rows(values, labels ^ (rng.random(480) < 0.2)) is None


def test_serial_correlation_distinguishes_listed_subjects_from_sorted_rows(rng):
    values, labels, _ = simulate_subjects(rng, [10] * 20, 8, 0.5)
    assert has_serial_correlation(values, labels)
    order = rng.permutation(200)
    assert not has_serial_correlation(values[order], labels[order])
    correlated = rng.normal(size=(200, 1)) + 0.3 * rng.normal(size=(200, 8))
    assert not has_serial_correlation(correlated[correlated[:, 0].argsort()], labels)


@pytest.mark.parametrize("sizes", [[3] * 30, [1, 2, 3, 5, 8] * 6, [3] * 12 + [1] * 48, [20] * 10])
@pytest.mark.parametrize(("column_count", "correlation"), [(5, 0.9975), (400, 0.9)])
def test_repeated_measurements_are_detected(rng, sizes, column_count, correlation):
    values, labels, groups = simulate_subjects(rng, sizes, column_count, correlation)
    detected = find_close_rows(values, labels)
    assert adjusted_rand_score(groups, detected.group_ids) > 0.9


@pytest.mark.parametrize(
    ("sizes", "column_count", "correlation"),
    [([40] * 10, 6, 0.95), ([100] * 8, 6, 0.97), ([5] * 20, 40, 0.8), ([3] * 30, 40, 0.7), (range(1, 21), 40, 0.7)],
)
def test_large_groups_and_weak_groups_in_wide_tables_are_detected(rng, sizes, column_count, correlation):
    values, labels, groups = simulate_subjects(rng, sizes, column_count, correlation)
    assert adjusted_rand_score(groups, find_close_rows(values, labels).group_ids) > 0.8


@pytest.mark.parametrize("column_count", [2, 4, 13, 100])
@pytest.mark.parametrize("fraction", [0.1, 0.25])
def test_rescaled_rows_neither_create_nor_hide_groups(rng, column_count, fraction):
    for row_count in (40, 100, 400):
        values = rng.normal(50, 5, (row_count, column_count))
        values[rng.random(row_count) < fraction] *= 10
        assert find_close_rows(values, np.arange(row_count) % 2) is None
    values, labels, groups = simulate_subjects(rng, [3] * 40, 3 * column_count, 0.99)
    values = np.where(groups[:, None] < 4, 10, 1) * (50 + 5 * values)
    assert adjusted_rand_score(groups, find_close_rows(values, labels).group_ids) > 0.8


def test_two_clusters_per_class_are_not_groups(rng):
    values, _, clusters = simulate_subjects(rng, [40] * 8, 6, 0.95)
    assert find_close_rows(values, clusters // 2) is None


@pytest.mark.parametrize(("count", "size"), [(20, 10), (100, 3)])
def test_groups_are_detected_from_shared_integer_columns(rng, count, size):
    values, labels, groups = simulate_subjects(rng, [size] * count, 6, 0)
    at_entry = rng.integers([20, 50, 150], [80, 100, 190], (count, 3))
    table = np.hstack([np.round(5 * values), at_entry[groups]])
    assert adjusted_rand_score(groups, find_close_rows(table, labels).group_ids) > 0.8
    assert find_close_rows(table, rng.permutation(labels)) is None


def test_groups_are_detected_from_shared_measurement(rng):
    values, labels, groups = simulate_subjects(rng, rng.integers(2, 10, 30), 6, 0.4)
    assert find_close_rows(values, labels) is None
    values[:, 2] = rng.normal(50, 10, 30)[groups]
    assert adjusted_rand_score(groups, find_close_rows(values, labels).group_ids) == 1


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_real_datasets_are_grouped_only_when_replicated(rng, load):
    values, labels = load(return_X_y=True)
    assert find_close_rows(values, labels) is None
    rows = rng.permutation(len(labels))[:80].repeat(3)
    again = values[rows] + 0.05 * values.std(axis=0) * rng.normal(size=values[rows].shape)
    assert adjusted_rand_score(rows, find_close_rows(again, labels[rows]).group_ids) > 0.6


@pytest.mark.parametrize("row_count", [2, 30, 600])
def test_rounded_or_correlated_rows_are_not_grouped(rng, row_count):
    for column_count, correlation, step in [
        (1, 0, 0.1),
        (2, 0, 0.5),
        (3, 0.9, 0.1),
        (2, 0.999, 0.03),
        (20, 0.999, 1e-6),
    ]:
        values = simulate_subjects(rng, [column_count] * row_count, 1, correlation)[0].reshape(row_count, column_count)
        assert find_close_rows(np.round(values / step), np.arange(row_count) % 2) is None


def test_grouping_is_invariant_to_row_order(rng):
    values, labels, groups = simulate_subjects(rng, [3] * 40, 8, 0.99)
    values[rng.random(40)[groups] < 0.2, 0] = np.nan
    values[:, 1] = groups % 3
    is_level, order = np.arange(8) == 1, rng.permutation(120)
    np.testing.assert_array_equal(
        infer_groups(values, is_level, labels).group_ids[order],
        infer_groups(values[order], is_level, labels[order]).group_ids,
    )
    np.testing.assert_allclose(
        fit_intraclass_correlation(values, is_level, labels, groups).mean,
        fit_intraclass_correlation(values[order], is_level, labels[order], groups[order]).mean,
    )


def build_correlation_model(values, is_level, labels, groups):
    """Build the intraclass correlation's `pymc.Model`, with no variable marginalised."""
    numbers, (units, unit_labels) = _convert_to_numbers(values, is_level), find_units(labels, groups)
    rows, columns = np.nonzero(~np.isnan(numbers))
    width = values.shape[1]
    with pm.Model() as model:
        level = pm.Normal("level", LOCATION_MEAN, LOCATION_SD)
        logit = pm.Logistic("logit_likeness", level, LOGIT_SCALE, shape=width)
        correlation = pm.Deterministic("likeness", pm.math.sigmoid(logit))
        class_mean = pm.Flat("class_mean", shape=(unit_labels.max() + 1, width))
        sd = pm.math.exp(pm.Flat("log_sd", shape=width))
        effect = pm.Normal("effect", shape=(len(unit_labels), width))
        unit_mean = class_mean[unit_labels] + sd * pm.math.sqrt(correlation) * effect
        within_sd = sd * pm.math.sqrt(1 - correlation)
        pm.Normal("x", unit_mean[units[rows], columns], within_sd[columns], observed=numbers[rows, columns])
    return model


@pytest.mark.slow
def test_intraclass_correlation_matches_nuts(rng):
    values, labels, groups = simulate_subjects(rng, rng.integers(2, 7, 16), 3, np.array([0.1, 0.5, 0.7]))
    labels[::7] = 1 - labels[::7]
    values[:, 2] = values[:, 2] > 0
    values[rng.random(values.shape) < 0.1] = np.nan
    data = values, np.array([False, False, True]), labels, groups
    with build_correlation_model(*data):
        trace = pm.sample(2000, chains=1, nuts_sampler="nutpie", target_accept=0.9, random_seed=SEED, progressbar=False)
    quantiles = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(
        np.quantile(fit_intraclass_correlation(*data).draw_correlations(20_000, rng), quantiles, axis=1),
        np.quantile(trace.posterior["likeness"].to_numpy()[0], quantiles, axis=0),
        atol=0.04,
    )


def test_uninformative_columns_shrink_to_pooled_intraclass_correlation(rng):
    values, labels, groups = simulate_subjects(rng, [5] * 100, 8, 0.6)
    values[:, 0], values[:, 1], values[:, 2] = np.nan, 0.1, 0.3 * labels
    np.testing.assert_allclose(
        fit_intraclass_correlation(values, make_level_mask(values), labels, groups).mean, 0.6, atol=0.15
    )


@pytest.mark.parametrize("correlation", [0, 0.3, 0.9])
@pytest.mark.parametrize(("count", "size"), [(6, 20), (12, 2), (40, 8)])
def test_effective_weights_give_nominal_coverage(rng, count, size, correlation):
    covered, relative_weights = [], []
    for _ in range(100):
        values, labels, groups = simulate_subjects(rng, [size] * count, 6, correlation)
        weights = weight_groups(values, labels, groups).rows.weights
        class_values, effective_size = values[labels == 0], weights[labels == 0].sum()
        covered.append(
            np.abs(class_values.mean(axis=0))
            < stats.t.ppf(0.95, effective_size - 1) * class_values.std(axis=0) / np.sqrt(effective_size - 1)
        )
        relative_weights.append(weights.mean() * (1 + (size - 1) * correlation))
    assert np.mean(covered) > 0.85
    assert np.mean(relative_weights) > 0.6


def test_shift_common_to_all_classes_keeps_effective_sample_size(rng):
    values, site_labels, sites = simulate_subjects(rng, [100] * 6, 8, 0.3)
    assert weight_groups(values, site_labels, sites).rows.weights.sum() < 30
    assert weight_groups(values, np.arange(600) % 2, sites).rows.weights.sum() > 300


def test_label_effective_sample_size_follows_design_effect(rng):
    groups, values = np.arange(200).repeat(10), rng.normal(size=(2000, 1))

    def count_labels(labels):
        return weight_groups(values, labels, groups).effective_class_counts.sum()

    assert count_labels(groups % 2) == pytest.approx(200)
    assert count_labels(rng.integers(3, size=2000)) > 1600
    labels = (rng.random(2000) < rng.beta(1, 1, 200)[groups]).astype(int)  # intraclass correlation 1/3
    assert count_labels(labels) == pytest.approx(2000 / (1 + 9 / 3), rel=0.15)


def test_pooled_evidence_matches_joint_likelihood_ratio(rng):
    groups, x, means = np.array([7, 2, 7, 7, 4, 2]), rng.normal(size=6), [0.0, 1.0]
    evidence = stats.norm(np.array(means)[:, None]).logpdf(x)[..., None]
    pooled = pool_group_evidence(evidence, groups, np.array([0.4]))
    for index, group in enumerate([2, 4, 7]):
        group_values = x[groups == group]
        joint = [
            stats.multivariate_normal.logpdf(group_values - mean, cov=0.4 + 0.6 * np.eye(len(group_values)))
            for mean in means
        ]
        assert pooled[1, index, 0] - pooled[0, index, 0] == pytest.approx(joint[1] - joint[0])
    np.testing.assert_array_equal(pooled[:, 1], evidence[:, 4])


@pytest.mark.parametrize("correlation", [0, 0.4, 0.8])
def test_pooling_is_calibrated_and_beats_single_row(rng, correlation):
    def simulate_evidence(count):
        values, labels, groups = simulate_subjects(rng, [6] * count, 1, correlation)
        return stats.norm([[0], [0.8]]).logpdf(values[:, 0] + 0.8 * labels), labels, groups

    draws = draw_evidence_correlation(*simulate_evidence(100), 50, rng)
    evidence, labels, groups = simulate_evidence(6000)
    truth = np.eye(2, dtype=bool)[:, labels[::6]]
    pooled = special.softmax(pool_group_evidence(evidence[..., None], groups, draws), axis=0).mean(axis=-1)
    single = special.softmax(evidence[:, ::6], axis=0)
    assert pooled.max(axis=0).mean() == pytest.approx((pooled[truth] > 0.5).mean(), abs=0.025)
    assert np.log(pooled[truth]).mean() > np.log(single[truth]).mean()


def test_evidence_correlation_defaults_to_one_without_replicates(rng):
    evidence, labels = rng.normal(size=(3, 9)), np.arange(9) % 3
    for groups in (None, np.arange(9)):
        assert (draw_evidence_correlation(evidence, labels, groups, 5, rng) == 1).all()
