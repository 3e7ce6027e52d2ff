"""The partitions source: its closed forms against brute force, its invariances, and what it learns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

from bayesnb import BayesianNB, InputError, load
from bayesnb.data.rows import Rows
from bayesnb.inspection import find_interactions
from bayesnb.report.interactions import summarise_interactions
from bayesnb.sources.partitions import forest as forest_module
from bayesnb.sources.partitions import leave_one_out, proportions
from bayesnb.sources.partitions import source as source_module
from bayesnb.sources.partitions.draws import DISTINCT_DRAWS, TREES_PER_DRAW, ForestDraws
from bayesnb.sources.partitions.features import RankedRows
from bayesnb.sources.partitions.folds import FOLD_COUNT, Folds
from tests.helpers import SEED, fit_model, get_source


def simulate_interaction(rng, row_count):
    """Return a table in which the dose raises the log odds in one arm and lowers it in the other, with P(y = 1)."""
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["dose", "age", "noise"])
    X["arm"] = rng.choice(["drug", "placebo"], row_count)
    probabilities = special.expit(2.5 * X["dose"] * np.where(X["arm"] == "drug", 1, -1) + 0.5 * X["age"]).to_numpy()
    return X, (rng.random(row_count) < probabilities).astype(int), probabilities


@pytest.fixture(scope="module")
def interaction_model():
    return fit_model(*simulate_interaction(np.random.default_rng(0), 300)[:2])


def get_training_rows(model):
    return model._fit.training_rows.loo_evidence.rows


def find_leaves(forest, node, values, probability=1.0):
    """Yield the (leaf, probability) pairs of one row by recursion."""
    if not forest.right_offsets[node]:
        yield node, probability
        return
    value = values[forest.features[node]]
    left = forest.left_fractions[node] if np.isnan(value) else float(value <= forest.thresholds[node])
    for child, fraction in ((node + 1, left), (node + forest.right_offsets[node], 1 - left)):
        if fraction:
            yield from find_leaves(forest, child, values, probability * fraction)


def compute_means_by_recursion(forest, root, values, labels, weights, class_count):
    """Return the posterior mean proportions of one tree's nodes, by node."""
    leaf_counts = np.zeros((forest.node_count, class_count))
    for row, label, weight in zip(values, labels, weights, strict=True):
        for leaf, probability in find_leaves(forest, root, row):
            leaf_counts[leaf, label] += weight * probability

    def list_children(node):
        return (node + 1, node + forest.right_offsets[node]) if forest.right_offsets[node] else ()

    def sum_counts(node):
        return leaf_counts[node] + sum(map(sum_counts, list_children(node)))

    def iter_means(node, parent_mean):
        concentration = proportions.PRIOR_STRENGTH * parent_mean + sum_counts(node)
        yield node, concentration / concentration.sum()
        for child in list_children(node):
            yield from iter_means(child, concentration / concentration.sum())

    return dict(iter_means(root, np.full(class_count, 1 / class_count)))


@pytest.mark.parametrize("has_groups", [False, True])
def test_loo_evidence_matches_recounting(make_mixed, rng, monkeypatch, has_groups):
    monkeypatch.setattr(forest_module, "MIN_BRANCHING_PROBABILITY", 0)
    monkeypatch.setattr(source_module, "MASKED_TREE_FRACTION", 1)
    monkeypatch.setattr(leave_one_out, "TOLERANCE", 0)
    model = fit_model(*make_mixed(30), groups=np.arange(30) // 2 if has_groups else None)
    source, rows = get_source(model, "partitions"), get_training_rows(model)
    forest, values = source.forest, source.features.compute_values(rows)
    masks = [rng.random(rows.values.shape) < 0.7, np.ones(rows.values.shape, dtype=bool)]
    hashes, round_count = RankedRows.from_features(values).compute_hashes(), len(forest.roots) // FOLD_COUNT
    trees = Folds.from_rows(rows, hashes, np.zeros(3), round_count).held_out_trees
    group_ids = np.arange(30) // (2 if has_groups else 1)

    evidence = source.compute_loo_evidence(rows, masks)
    for row in range(0, 30, 3):
        weights, roots = rows.weights * (group_ids != group_ids[row]), forest.roots[trees[:, row]]
        means = {}
        for root in roots:
            means |= compute_means_by_recursion(forest, root, values, rows.labels, weights, 3)
        for mask, actual in zip(masks, evidence[..., row], strict=True):
            masked = source.features.compute_values(rows.mask_values(mask))[row]
            total = sum(weight * means[leaf] for root in roots for leaf, weight in find_leaves(forest, root, masked))
            expected = np.log(total / len(roots) / means[roots[0]] + 1 / rows.weights.sum())
            assert actual == pytest.approx(expected * source.features.has_several_columns(masked[None]), abs=1e-5)


def test_path_probabilities_sum_to_one_with_bounded_branching(interaction_model, rng):
    source = get_source(interaction_model, "partitions")
    values = np.where(rng.random((200, 4)) < 0.5, np.nan, rng.normal(size=(200, 4)))
    paths, tree_count = source.forest.find_paths(values), len(source.forest.roots)
    pair_ids = paths.row_indices * tree_count + source.forest.tree_indices[paths.nodes]
    assert np.bincount(pair_ids, paths.probabilities) == pytest.approx(np.ones(200 * tree_count), abs=1e-5)
    assert 2 < len(pair_ids) / (200 * tree_count) < 10


def test_draws_have_dirichlet_moments_and_are_joint_over_rows(interaction_model):
    source = get_source(interaction_model, "partitions")
    forest, values = source.forest, np.array([[0.3, 0, 1.0, 0.2], [0.3, 0, 1.0, 0.2001], [-1, 1, 0.1, -0.5]])
    concentrations = proportions.compute_concentrations(forest, source.counts, source.means)
    paths, seed_count = forest.find_paths(values), 40
    samples = np.array(
        [
            ForestDraws.from_concentrations(forest, concentrations, seed).compute_proportions(paths, 3)[1]
            for seed in range(seed_count)
        ]
    )
    for row in range(3):
        leaves = paths.nodes[paths.row_indices == row]
        means = source.means[leaves, 1]
        variance = means.var() + np.mean(means * (1 - means) / (concentrations[leaves].sum(axis=1) + 1))
        standard_error = np.sqrt(variance / (seed_count * DISTINCT_DRAWS))
        assert samples[:, row].mean() == pytest.approx(means.mean(), abs=4 * standard_error)
        assert samples[:, row].var() == pytest.approx(variance / TREES_PER_DRAW, rel=0.15)
    correlations = np.corrcoef(np.hstack(samples))
    assert correlations[0, 1] > 0.99
    assert abs(correlations[0, 2]) < 0.3


def test_contributions_sum_to_evidence_and_omit_missing_columns(interaction_model):
    source, rows = get_source(interaction_model, "partitions"), get_training_rows(interaction_model)[:50]
    rows = rows.mask_values(np.arange(4) != np.arange(50)[:, None] % 5)
    evidence, contributions = source.compute_evidence(rows), source.compute_contributions(rows, 200)
    draws = evidence.centre[..., None] + evidence.compute_deviations(np.arange(50), 200)
    assert contributions.sum(axis=2) == pytest.approx(draws, abs=1e-5)
    assert not contributions[:, np.isnan(rows.values)].any()
    dose, _, noise, _ = np.abs(contributions.mean(axis=-1)).mean(axis=(0, 1))
    assert dose > 2 * noise


def test_interaction_is_learned_with_covering_intervals(interaction_model, rng):
    X, y, expected = simulate_interaction(rng, 1000)
    probabilities, bounds = interaction_model.predict_with_interval(X)
    assert -np.log(probabilities[np.arange(1000), y]).mean() < 0.55  # 0.38 is optimal; an additive model gets 0.68
    assert np.mean((bounds[:, 1, 0] <= expected) & (expected <= bounds[:, 1, 1])) > 0.75


def test_interacting_columns_are_named_after_loading(interaction_model, rng, tmp_path):
    interaction_model.save(tmp_path / "model.nc")
    model = load(tmp_path / "model.nc")
    assert find_interactions(model)[["column", "other_column"]].to_numpy().tolist() == [["dose", "arm"]]
    explained = model.explain(simulate_interaction(rng, 1)[0]).loc[0, 1]["interacts_with"]
    assert explained.to_dict() == {"(class prior)": "", "dose": "arm", "age": "", "noise": "", "arm": "dose"}
    assert "'dose' with 'arm'" in summarise_interactions(model).detail


def test_correlated_additive_columns_have_no_interactions(rng):
    y = np.arange(600) % 2
    model = fit_model(rng.normal(size=(600, 1)) + rng.normal(size=(600, 4)) + np.outer(y, [1, -1, 0.5, 0]), y)
    assert find_interactions(model).empty
    assert summarise_interactions(model).headline.startswith("No pair")


def test_dependence_none_omits_the_source(mixed):
    model = fit_model(*mixed, dependence="none")
    assert summarise_interactions(model) is None
    with pytest.raises(InputError, match="no partitions source"):
        find_interactions(model)


def test_no_threshold_is_a_training_value(rng):
    X = np.column_stack([rng.normal(size=200).round(1), rng.lognormal(size=200), rng.poisson(20, 200)])
    model = fit_model(X, np.arange(200) % 2)
    source = get_source(model, "partitions")
    values = source.features.compute_values(get_training_rows(model))
    assert np.isfinite(source.forest.thresholds).sum() > 1000
    assert not np.any(values[:, source.forest.features] == source.forest.thresholds)


def test_trees_are_invariant_to_row_order_column_order_and_units(make_mixed, rng):
    X, y = make_mixed(90)
    order, rescaled = rng.permutation(90), X.assign(height=X["height"] / 100 - 3).iloc[:, ::-1]
    first, second = (
        get_source(fit_model(*table), "partitions") for table in ((X, y), (rescaled.iloc[order], y[order]))
    )
    assert np.array_equal(first.forest.features, second.forest.features)
    assert first.counts == pytest.approx(second.counts)


def test_frequency_table_of_two_binary_columns_matches_its_rows():
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (2, 1)), np.array([0, 1, 1, 0, 1, 0, 0, 1])
    counts = np.array([45, 45, 45, 45, 5, 5, 5, 5])
    weighted, expanded = fit_model(X, y, counts), fit_model(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.predict_proba(X[:4]) == pytest.approx(expanded.predict_proba(X[:4]), abs=1e-4)
    assert weighted.predict_proba(X[:4])[np.arange(4), y[:4]] == pytest.approx(0.9, abs=0.06)


def test_loo_evidence_of_memorised_subjects_shows_no_skill(rng):
    group_ids = np.arange(40).repeat(6)
    X, y = rng.normal(size=(40, 5))[group_ids] + 0.05 * rng.normal(size=(240, 5)), group_ids % 2
    model = fit_model(X, y, groups=group_ids)
    source, rows = get_source(model, "partitions"), get_training_rows(model)

    def compute_loo_accuracy(rows: Rows):
        (evidence,) = source.compute_loo_evidence(rows, [np.ones(X.shape, dtype=bool)])
        return np.mean(evidence.argmax(axis=0) == y)

    assert compute_loo_accuracy(rows) < 0.5 + 3 * 0.5 / np.sqrt(40)
    assert compute_loo_accuracy(replace(rows, group_ids=None)) > 0.95
    assert np.abs(model.predict_proba(rng.normal(size=(200, 5))) - 0.5).mean() < 0.12


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No class explains")
def test_counts_beyond_row_sample_merge_across_sorted_batches(rng):
    X, y, _ = simulate_interaction(rng, 7000)
    streamed, order = BayesianNB(random_state=SEED), y.argsort()
    for batch in np.split(order, [1000, 4500]):
        streamed.partial_fit(X.iloc[batch], y[batch], classes=[0, 1])
    expected, actual = get_source(fit_model(X, y), "partitions"), get_source(streamed, "partitions")
    assert expected.counts[expected.forest.roots] == pytest.approx(np.tile(np.bincount(y), (64, 1)), rel=1e-6)
    assert actual.counts == pytest.approx(expected.counts)
