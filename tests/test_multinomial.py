import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special, stats

from bayesnb.data.inputs import InputTable
from bayesnb.data.rows import Rows
from bayesnb.inference.runs import sample_blocks
from bayesnb.inference.settings import SamplerSettings
from bayesnb.reading.tokenisation import OTHER_WORDS, build_vocabulary, count_words
from bayesnb.sources.multinomial.anomaly import TextAnomalyModel
from bayesnb.sources.multinomial.block import (
    LOG_NORM_BIN_COUNT,
    WORD_CONCENTRATION,
    MultinomialBlock,
    compute_document_weights,
    compute_log_norm_bins,
    count_words_by_class,
)
from bayesnb.sources.multinomial.source import MultinomialSource
from bayesnb.sources.multinomial.statistics import WordStatistics
from bayesnb.sources.multinomial.words import MultinomialPosterior
from bayesnb.sources.variates import Variates
from bayesnb.stacking.posterior import StackingModel
from bayesnb.stacking.sampling import sample_posterior
from bayesnb.utils.exceptions import InputError
from tests.helpers import SEED

DRAW_COUNT = 1000


def read_counts(matrix):
    matrix = sparse.csr_array(np.array(matrix) if isinstance(matrix, list) else matrix)
    return InputTable.from_sparse(matrix, range(matrix.shape[1])).word_counts


def build_source(words):
    return MultinomialSource(words, np.ones(1), Variates(SEED, DRAW_COUNT))


def build_rows(counts):
    return Rows.from_unlabelled(np.zeros((counts.shape[0], 0)), word_counts=counts)


def compute_centre(words, counts):
    return build_source(words).compute_evidence(build_rows(counts)).centre


def compute_deviations(words, counts):
    """Return the evidence minus its centre, of shape (class, row, draw)."""
    evidence = build_source(words).compute_evidence(build_rows(counts))
    return evidence.compute_deviations(np.arange(counts.shape[0]), DRAW_COUNT)


def simulate_documents(rng, row_count, word_count, concentration, proportions=(0.5, 0.5), length=25):
    """Return word counts of documents of widely varying length, their labels and the true word probabilities."""
    base = 1 / np.arange(3, word_count + 3)
    truth = rng.dirichlet(concentration * word_count * base / base.sum(), len(proportions))
    labels = rng.choice(len(proportions), row_count, p=proportions)
    lengths = 1 + rng.poisson(length * rng.lognormal(-0.2, 0.6, row_count))
    return read_counts(rng.multinomial(lengths, truth[labels])), labels, truth


def build_block(counts, labels):
    return MultinomialBlock(count_words_by_class(counts, labels, np.ones(len(labels)), labels.max() + 1))


def sample_concentration(model, draws=250):
    sampling = SamplerSettings(draws=draws, progress=False)
    (sampled,), (run,) = sample_blocks([model], None, range(len(model.class_counts)), sampling, seed=SEED)
    assert run.convergence.divergences == 0
    return sampled.draws[WORD_CONCENTRATION][0]


def compute_log_proportions(labels):
    return np.log(np.bincount(labels) / len(labels))


def fit_word_model(counts, labels):
    model, ones = build_block(counts, labels), np.ones(len(labels))
    concentration = sample_concentration(model)
    return MultinomialPosterior.fit(
        model.class_counts,
        LOG_NORM_BIN_COUNT,
        concentration,
        counts,
        labels,
        ones,
        None,
        ones,
        compute_log_proportions(labels),
    )


def draw_class_probabilities(counts, labels, new, rng):
    words, ones = fit_word_model(counts, labels), np.ones(len(labels))
    left_out, draws = words.compute_loo_evidence(counts, labels, ones)[None], DRAW_COUNT
    model = StackingModel(left_out, compute_log_proportions(labels), labels, ones, np.zeros(1), np.array([0.8]))
    weight = sample_posterior(model, rng).compute_quantiles(rng.random(draws))[:, 0]
    evidence = compute_centre(words, new)[..., None] + compute_deviations(words, new)
    return special.softmax(compute_log_proportions(labels)[:, None, None] + weight * evidence, axis=0)


@pytest.fixture(scope="module")
def small_corpus():
    rng = np.random.default_rng(1)
    counts, labels, _ = simulate_documents(rng, 40, 150, 1, (0.5, 0.3, 0.2), length=12)
    return counts, labels, fit_word_model(counts, labels)


@pytest.mark.slow
def test_collapsed_and_full_models_agree(rng):
    import nutpie
    import pymc as pm

    counts, labels, _ = simulate_documents(rng, 30, 8, 3, (0.6, 0.25, 0.15), length=10)
    weights = rng.uniform(0.5, 1.5, 30)
    model = MultinomialBlock(count_words_by_class(counts, labels, weights, 3))
    with pm.Model(coords={"class": range(3), "word": model.observed_words}) as full:
        for name, value in model.add_to_model().items():
            pm.Deterministic(name, value)
    trace = nutpie.sample(nutpie.compile_pymc_model(full), chains=2, draws=2000, seed=SEED, progress_bar=False)
    concentration = sample_concentration(model, 1000)

    expected = np.log(trace.posterior[WORD_CONCENTRATION].to_numpy())
    assert np.log(concentration).mean() == pytest.approx(expected.mean(), abs=0.15 * expected.std())
    assert np.log(concentration).std() == pytest.approx(expected.std(), rel=0.12)
    chosen = np.array([5, 0, 5])
    drawn = model.draw_probabilities(chosen, concentration, rng)
    expected = trace.posterior["word_probability"].to_numpy()[..., chosen]
    assert drawn.mean(axis=-1) == pytest.approx(expected.mean(axis=(0, 1)), abs=0.006)
    assert drawn.std(axis=-1) == pytest.approx(expected.std(axis=(0, 1)), rel=0.12)


def test_two_class_marginal_matches_beta_binomial(rng):
    model = build_block(*simulate_documents(rng, 300, 40, 3, (0.8, 0.2))[:2])
    concentration = np.array([1.0, 3.0, 10.0])
    first, second = model.concentration_factors[:, None, None] * concentration[:, None] * model.prior_counts
    each_word = stats.betabinom.logpmf(model.class_counts[0], model.class_counts.sum(axis=0), first, second).sum(axis=1)
    all_words = stats.betabinom.logpmf(
        model.class_counts[0].sum(), model.class_counts.sum(), first.sum(axis=1), second.sum(axis=1)
    )
    assert np.diff(model.compute_exact_log_marginal(concentration)) == pytest.approx(
        np.diff(each_word - all_words), abs=0.01
    )


@pytest.mark.parametrize("concentration", [0.2, 5, 1e6])
def test_approximate_marginal_gives_exact_posterior_for_large_vocabulary(rng, concentration):
    model = build_block(*simulate_documents(rng, 100, 5000, concentration, [0.1] * 10, length=2000)[:2])
    logs = np.log(sample_concentration(model, 500).astype(float))
    grid = logs.mean() + logs.std() * np.linspace(-6, 6, 60)
    probabilities = special.softmax(model.compute_exact_log_marginal(np.exp(grid)) + stats.norm.logpdf(grid, 0.7, 2))
    assert logs.mean() == pytest.approx(probabilities @ grid, abs=0.2 * logs.std())
    assert logs.var() == pytest.approx(probabilities @ (grid - probabilities @ grid) ** 2, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("concentration", [5, 300, 1e6])
def test_approximate_marginal_is_exact_near_unique_mode(rng, concentration):
    model = build_block(*simulate_documents(rng, 100, 5000, concentration, [0.1] * 10, length=2000)[:2])
    grid, data = np.exp(np.linspace(-8, 23, 156)), model.build_model_data()
    approximate = np.array(
        [model.compute_log_marginal({WORD_CONCENTRATION: [value]}, data).eval(mode="FAST_COMPILE") for value in grid]
    )
    exact = model.compute_exact_log_marginal(grid[grid < 1e6])
    is_near = exact > exact.max() - 10
    errors = approximate[: len(exact)] - exact
    assert np.ptp(errors[is_near]) < 0.05
    assert approximate.max() - errors[is_near].mean() == pytest.approx(exact.max(), abs=0.05)


@pytest.mark.parametrize("proportions", [(0.5, 0.5), (0.9, 0.1), (0.6, 0.2, 0.1, 0.1)])
def test_concentration_is_recovered_with_empirical_base_measure(rng, proportions):
    model = build_block(*simulate_documents(rng, 2000, 500, 4, proportions)[:2])
    assert np.median(sample_concentration(model)) == pytest.approx(4, rel=0.25)


def test_batch_word_counts_are_additive(small_corpus, rng):
    counts, labels, _ = small_corpus
    weights = rng.random(40)
    first, second = (
        WordStatistics.from_counts(counts[rows], labels[rows], weights[rows], 3)
        for rows in np.split(np.arange(40), [2])
    )
    both, dense = (first + second).remap_classes(np.array([0, 2, 3]), 4), counts.toarray()
    in_class = np.eye(4)[[0, 2, 3]][labels].T
    assert both.compute_class_counts(LOG_NORM_BIN_COUNT) == pytest.approx(in_class * weights @ dense)
    document_weights = np.minimum(1, np.sqrt(2**4 / 2 ** np.floor(np.log2((dense**2).sum(axis=1)))))
    assert 1 / 8 <= document_weights.min() < 1
    assert both.compute_class_counts(4) == pytest.approx(in_class * weights * document_weights @ dense)


@pytest.mark.parametrize("groups", [None, np.arange(40) % 7 * 10])
@pytest.mark.parametrize("removed_fraction", [1, 0.4])
def test_loo_matches_recounting(small_corpus, rng, groups, removed_fraction):
    counts, labels, words = small_corpus
    weights = rng.uniform(0.5, 2, 40)
    counted = weights * compute_document_weights(compute_log_norm_bins(counts), 4)
    words = replace(words, class_counts=count_words_by_class(counts, labels, counted, 3), max_log_norm_bin=4)
    evidence = words.compute_loo_evidence(counts, labels, removed_fraction * weights, groups)
    densities, lengths = words.compute_loo_log_density(counts, labels, removed_fraction * weights, groups)
    for row in range(40):
        is_removed = np.arange(40) == row if groups is None else groups == groups[row]
        word_counts = count_words_by_class(counts, labels, counted * (1 - removed_fraction * is_removed), 3)
        rest, text = MultinomialBlock(word_counts), counts[[row]].toarray()[0]
        known = text[rest.observed_words]
        posterior = (
            words.concentration * np.outer(rest.concentration_factors, rest.prior_counts)
            + word_counts[:, rest.observed_words]
        )
        ratios = posterior / posterior.sum(axis=1, keepdims=True) / (rest.prior_counts / rest.prior_counts.sum())
        assert evidence[:, row] == pytest.approx(
            np.log(ratios) @ known * words.length_effect.compute_weights(known @ known)
        )
        density, length = replace(words, class_counts=word_counts).compute_log_density(counts[[row]])
        assert (*densities[:, row], lengths[row]) == pytest.approx((*density[:, 0], length[0]))


def test_evidence_moments_match_word_probability_draws(rng):
    counts, labels, _ = simulate_documents(rng, 3000, 20, 5)
    words = fit_word_model(counts, labels)
    words = replace(words, length_effect=replace(words.length_effect, log_weight=0.0, decay=0.0, decay_sd=0.0))
    drawn = MultinomialBlock(words.class_counts).draw_probabilities(
        np.arange(20), np.full(5000, words.concentration), rng
    )
    exact = counts[:30].toarray() @ np.log(drawn)
    centre, deviations = compute_centre(words, counts[:30]), compute_deviations(words, counts[:30])
    assert centre[1] - centre[0] == pytest.approx((exact[1] - exact[0]).mean(axis=-1), rel=0.05, abs=0.05)
    # With 500 distinct draws, an sd has a relative error of 0.032, and a correlation an error of up to 0.045.
    assert deviations.std(axis=-1) == pytest.approx(exact.std(axis=-1), rel=0.15)
    assert np.corrcoef(deviations[0]) == pytest.approx(np.corrcoef(exact[0]), abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "word_count", "concentration", "proportions"),
    [(100, 30, 10, (0.5, 0.5)), (400, 200, 10, (0.5, 0.3, 0.2)), (100, 800, 1, (0.5, 0.5))],
)
def test_probability_intervals_have_nominal_coverage(rng, row_count, word_count, concentration, proportions):
    covered, overconfidence = [], []
    for _ in range(20):
        counts, labels, truth = simulate_documents(
            rng, row_count + 100, word_count, concentration, proportions, length=15
        )
        draws = draw_class_probabilities(counts[:row_count], labels[:row_count], counts[row_count:], rng)
        true = special.softmax(np.log(proportions) + counts[row_count:] @ np.log(truth.clip(1e-300)).T, axis=1).T
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=-1)
        covered.append((lower <= true) & (true <= upper))
        mean = draws.mean(axis=-1)
        overconfidence.append(mean.max(axis=0) - (mean.argmax(axis=0) == labels[row_count:]))
    assert 0.85 <= np.mean(covered) <= 0.97
    assert abs(np.mean(overconfidence)) < 0.04  # the standard error with 2,000 documents is 0.01


def test_duplicated_tokens_do_not_cause_overconfidence(rng):
    _, labels, truth = simulate_documents(rng, 2000, 200, 10)
    counts = rng.multinomial(15, truth[labels])
    copies = rng.choice([1, 6], 2000)
    # Each duplicate uses a separate vocabulary, so the redundancy can be inferred only from the labels.
    counts = read_counts(np.hstack([counts * (copies > copy)[:, None] for copy in range(6)]))
    mean = draw_class_probabilities(counts[:1000], labels[:1000], counts[1000:], rng).mean(axis=-1)
    overconfidence = mean.max(axis=0) - (mean.argmax(axis=0) == labels[1000:])
    for number in (1, 6):
        assert abs(overconfidence[copies[1000:] == number].mean()) < 0.06


def test_normalised_counts_match_raw_count_log_loss(rng):
    counts, labels, _ = simulate_documents(rng, 700, 500, 5)
    losses = []
    for matrix in (counts, read_counts(counts / counts.sum(axis=1)[:, None])):
        mean = draw_class_probabilities(matrix[:200], labels[:200], matrix[200:], rng).mean(axis=-1)
        losses.append(-np.log(mean[labels[200:], np.arange(500)]).mean())
    assert losses[1] == pytest.approx(losses[0], abs=0.04)


def test_row_draws_are_batch_independent_and_centred(small_corpus):
    counts, _, words = small_corpus
    deviation = compute_deviations(words, counts)
    assert compute_deviations(words, counts[[7]]) == pytest.approx(deviation[:, 7:8])
    assert deviation.mean(axis=-1) == pytest.approx(0, abs=1e-4)


def test_empty_documents_and_unseen_words_give_no_evidence(small_corpus):
    _, _, words = small_corpus
    unseen = ~words.class_counts.any(axis=0)
    assert unseen.any()
    texts = read_counts([0 * unseen, 3 * unseen])
    assert not compute_centre(words, texts).any()
    assert not compute_deviations(words, texts).any()
    assert (words.find_top_words(texts, 2).word_indices == -1).all()


def test_empty_training_documents_give_no_evidence(rng):
    words = fit_word_model(read_counts(np.zeros((4, 3))), np.array([0, 1, 0, 1]))
    assert not compute_centre(words, read_counts([[1, 2, 0]])).any()


def test_word_contributions_are_sorted_and_sum_to_evidence(small_corpus):
    counts, _, words = small_corpus
    few, every = (build_source(words).explain_words(build_rows(counts), count) for count in (3, 150))
    draws = compute_centre(words, counts)[..., None] + compute_deviations(words, counts)
    assert few.compute_draws(slice(None)).sum(axis=2) == pytest.approx(draws, abs=1e-3)
    assert every.compute_draws(slice(5))[:, :, -1] == pytest.approx(0, abs=1e-3)
    assert (few.word_indices == every.word_indices[:, :3]).all()
    centre, word_evidence = compute_centre(words, counts), words.find_top_words(counts, 150).evidence
    for row in range(40):
        assert set(every.word_indices[row]) - {-1} == set(counts[[row]].indices)
        best, second = np.argsort(-centre[:, row])[:2]
        assert (np.diff(np.abs(word_evidence[best, row] - word_evidence[second, row])) < 1e-9).all()


def test_anomaly_score_flags_atypical_documents_regardless_of_length(rng):
    counts, labels, truth = simulate_documents(rng, 500, 300, 2)
    words = fit_word_model(counts, labels)
    densities, lengths = words.compute_loo_log_density(counts, labels, np.ones(500))
    anomaly_model = TextAnomalyModel.fit(special.logsumexp(densities, axis=0), lengths)

    def compute_scores(length, probabilities):
        densities, lengths = words.compute_log_density(read_counts(rng.multinomial(length, probabilities, 300)))
        return anomaly_model.compute_anomaly_scores(special.logsumexp(densities, axis=0), lengths)

    assert (compute_scores(5, truth[0]) > 2.5).mean() < 0.05
    assert (compute_scores(100, truth[0]) > 2.5).mean() < 0.05
    assert (compute_scores(30, truth[0, ::-1]) > 2.5).mean() > 0.95


def test_wide_matrix_stays_sparse(rng):
    counts = sparse.random_array((2000, 100_000), density=1e-4, rng=rng)
    labels = np.arange(2000) % 2
    sample_concentration(build_block(read_counts([[1, 2], [2, 1]]), labels[:2]))  # warm-up: excludes compilation
    tracemalloc.start()
    counts = read_counts(counts)
    words = fit_word_model(counts, labels)
    words.find_top_words(counts, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # dense, the matrix alone would take 1,600 MB


def test_tokeniser_handles_any_script():
    vocabulary = build_vocabulary(["Café ＯＫ, a 好吃", "हिन्दी", np.nan])
    assert set(vocabulary) == {"café", "ok", "好", "吃", "好吃", "हिन्दी", OTHER_WORDS}
    counts = count_words(["CAFE\u0301 café 不好"], vocabulary).toarray()[0]
    actual = {word: count for word, count in zip(vocabulary, counts, strict=True) if count}
    assert actual == {"café": 2, "好": 1, OTHER_WORDS: 2}
    with pytest.raises(InputError, match="no words"):
        build_vocabulary(["", "?", None])
