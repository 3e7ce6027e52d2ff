"""Word counts, through the estimator."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from bayesnb import BayesianNB, InputError, load
from bayesnb.weighting.duplicate_documents import cluster_documents
from benchmarks.simulation import compute_model_loss
from benchmarks.words import draw_word_probabilities, simulate_texts
from tests.helpers import SEED, fit_model, get_findings

WORD_COUNT = 400
IGNORE_DUPLICATE_WARNINGS = pytest.mark.filterwarnings("ignore:Rows repeat")


def simulate_corpus(seed, row_count=200):
    """Return training documents and 1,000 test documents, with overdispersed word counts."""
    rng = np.random.default_rng(seed)
    proportions = rng.dirichlet(np.full(WORD_COUNT, 0.5)) * rng.lognormal(0, 0.3, (2, WORD_COUNT))
    proportions[1, 7] += 0.02
    y = np.arange(row_count + 1000) % 2
    document_probabilities = [rng.dirichlet(100 * proportions[label] + 1e-3) for label in y]
    counts = sparse.csr_array(rng.multinomial(rng.integers(5, 80, len(y)), document_probabilities))
    return (counts[:row_count], y[:row_count]), (counts[row_count:], y[row_count:])


def compute_overconfidence(model, X, y):
    return model.predict_proba(X).max(axis=1).mean() - model.score(X, y)


def thin_counts(counts, rng):
    """Return a near-duplicate of each document, with 10% of its tokens dropped."""
    return sparse.csr_array(rng.binomial(counts.toarray(), 0.9))


@pytest.fixture(scope="module")
def texts():
    return simulate_corpus(0)


@pytest.fixture(scope="module")
def model(texts):
    return fit_model(*texts[0])


def test_text_model_is_calibrated_and_beats_multinomial_nb(model, texts):
    train, test = texts
    assert set(model.families_.values()) == {"multinomial"}
    assert compute_model_loss(model, *test) < 0.85 * compute_model_loss(MultinomialNB().fit(*train), *test)
    assert model.predict_set(test[0])[np.arange(1000), test[1]].mean() > 0.86
    assert np.mean(model.novelty(test[0]) < 0.05) < 0.1
    assert -model.loo().elpd / 200 == pytest.approx(compute_model_loss(model, *test), abs=0.08)


@pytest.mark.slow
def test_mean_confidence_matches_accuracy_over_training_sets():
    """Sampling error is 0.025 for one set of 200 training documents, and so 0.006 for the mean of 16."""
    overconfidences = [
        compute_overconfidence(fit_model(*train), *test) for train, test in map(simulate_corpus, range(16))
    ]
    assert abs(np.mean(overconfidences)) < 0.02


@pytest.mark.parametrize(
    ("weight", "copies", "groups"), [(2, 1, None), (100, 1, None), (5, 1, range(200)), (1, 3, None)]
)
@IGNORE_DUPLICATE_WARNINGS
def test_uniform_duplication_does_not_change_predictions(model, texts, weight, copies, groups):
    (X, y), (new, _) = texts
    rows = np.tile(np.arange(200), copies)
    repeated = fit_model(X[rows], y[rows], np.full(len(rows), weight), groups)
    assert repeated.predict_interval(new) == pytest.approx(model.predict_interval(new), abs=0.01)
    assert ("close_rows" in get_findings(repeated)) == (copies > 1)
    assert "close_rows" not in get_findings(model)


@IGNORE_DUPLICATE_WARNINGS
def test_sample_weight_matches_duplicated_documents(model, texts, rng):
    (X, y), (new, _) = texts
    weights = rng.integers(1, 6, 200)
    rows = np.repeat(np.arange(200), weights)
    weighted = fit_model(X, y, weights).predict_proba(new)
    assert weighted == pytest.approx(fit_model(X[rows], y[rows]).predict_proba(new), abs=0.01)
    assert np.abs(weighted - model.predict_proba(new)).max() > 0.05


@IGNORE_DUPLICATE_WARNINGS
def test_oversampled_and_near_duplicate_documents_count_once(model, texts, rng):
    (X, y), test = texts
    near = fit_model(sparse.vstack([thin_counts(X, rng) for _ in range(3)]), np.tile(y, 3))
    spam = np.append(np.arange(200), np.zeros(300, dtype=int))
    for copied in (near, fit_model(X[spam], y[spam], class_prior=[1, 1])):
        assert compute_model_loss(copied, *test) < 1.08 * compute_model_loss(model, *test)

    majority, minority = np.flatnonzero(y == 0), np.flatnonzero(y == 1)[:20]
    once, oversampled = np.append(majority, minority), np.append(majority, np.tile(minority, 5))
    expected = compute_model_loss(fit_model(X[once], y[once], class_prior=[1, 1]), *test)
    assert compute_model_loss(fit_model(X[oversampled], y[oversampled]), *test) < 1.08 * expected


@pytest.mark.parametrize("are_exact", [True, False])
@IGNORE_DUPLICATE_WARNINGS
def test_duplicates_are_detected_across_batches_and_beyond_row_sample(rng, are_exact):
    # Most words are rare, so a duplicate left in the counts would leak its document's label.
    labels = np.arange(4000) % 2
    counts = simulate_texts(draw_word_probabilities(20_000, 2, 10, rng), labels, 30, rng).astype(int)
    X, y, test = counts[:3000], labels[:3000], (counts[3000:], labels[3000:])
    streamed = BayesianNB(random_state=SEED)
    for _ in range(3):
        copy = X.copy()
        copy.data = copy.data if are_exact else rng.binomial(copy.data, 0.95)
        streamed.partial_fit(copy, y)
    assert compute_model_loss(streamed, *test) < 1.08 * compute_model_loss(fit_model(X, y), *test)


def test_identical_short_documents_are_not_duplicates(rng):
    y = np.arange(300) % 2
    probabilities = np.array([[0.6, 0.1, 0.1, 0.1, 0.1], [0.1, 0.6, 0.1, 0.1, 0.1]])
    model = fit_model(sparse.csr_array(rng.multinomial(rng.integers(1, 3, 300), probabilities[y])), y)
    assert "close_rows" not in get_findings(model)
    assert model.predict_proba(sparse.eye_array(5))[:3, 0] == pytest.approx([6 / 7, 1 / 7, 1 / 2], abs=0.12)


def test_clustered_one_hot_rows_are_not_near_duplicates(rng):
    clusters = rng.integers(6, size=600)
    levels = np.where(
        rng.random((600, 30)) < 0.2, rng.integers(6, size=(600, 30)), rng.integers(6, size=(6, 30))[clusters]
    )
    one_hot = sparse.csr_array(np.eye(6)[levels].reshape(600, -1))
    assert len(np.unique(cluster_documents(one_hot, clusters % 2))) > 580


@pytest.mark.parametrize("row_count", [200, 2500])
def test_outlier_document_preserves_log_loss(row_count):
    (X, y), test = simulate_corpus(1, row_count)
    spiked, long = X.toarray(), X.toarray()
    spiked[:2, 7] = 99_999
    long[0] *= 1000
    for contaminated in (spiked, long):
        assert compute_model_loss(fit_model(sparse.csr_array(contaminated), y), *test) < 1.05 * compute_model_loss(
            fit_model(X, y), *test
        )


@IGNORE_DUPLICATE_WARNINGS
def test_duplicates_in_mixed_count_table_count_once(texts, rng):
    def make_table(counts, y):
        return pd.DataFrame(counts.toarray()).add_prefix("w").assign(length=rng.normal(y)), y

    (X, y), test = make_table(*texts[0]), make_table(*texts[1])
    words = dict.fromkeys(X.columns[:-1], "multinomial")
    expected = compute_model_loss(fit_model(X, y, families=words), *test)
    copied = fit_model(pd.concat([X] * 3), np.tile(y, 3), families=words)
    for repeated in (copied, fit_model(X, y, np.full(200, 50), families=words)):
        assert compute_model_loss(repeated, *test) == pytest.approx(expected, rel=0.03)


@pytest.mark.filterwarnings("ignore:A sparse matrix is modelled")
def test_sparse_measurements_are_reported(model, rng):
    y = np.arange(100) % 2
    measured = rng.normal(50 + 5 * y[:, None], 5, (100, 4))
    one_hot = np.eye(30)[rng.integers(30, size=(100, 5))].reshape(100, -1)
    for X in (measured, np.hstack([one_hot, measured[:, :1] / 100])):
        assert "toarray" in get_findings(fit_model(sparse.csr_array(X), y))["sparse_measurements"].message
    for counted in (
        model,
        fit_model(sparse.csr_array(one_hot), y),
        fit_model(sparse.csr_array(measured), y, families="multinomial"),
    ):
        assert "sparse_measurements" not in get_findings(counted)


def test_tfidf_input_is_accepted(texts):
    train, test = texts
    assert (
        compute_model_loss(make_pipeline(TfidfTransformer(), BayesianNB(random_state=SEED)).fit(*train), *test) < 0.62
    )


def test_count_vectorizer_pipeline_predicts():
    reviews = [
        "good tasty fresh",
        "tasty and good",
        "fresh good bread",
        "stale bad bread",
        "bad and sour",
        "sour stale",
    ]
    pipeline = make_pipeline(CountVectorizer(), BayesianNB(random_state=SEED)).fit(reviews, [*"yyynnn"])
    assert pipeline.predict(["good and fresh", "bad and stale"]).tolist() == ["y", "n"]


def test_empty_document_gets_class_prior(model):
    assert model.with_class_prior([1, 3]).predict_proba(sparse.csr_array((1, WORD_COUNT)))[0] == pytest.approx(
        [0.25, 0.75]
    )


def test_negative_count_raises(model):
    bad = sparse.coo_array(([-2.0], ([3], [17])), shape=(5, WORD_COUNT))
    for call in (lambda: model.predict(bad), lambda: fit_model(bad, [0, 1, 0, 1, 0])):
        with pytest.raises(InputError, match="'x17' contains -2 in row 3"):
            call()


def test_explain_lists_strongest_words(model, texts):
    text = texts[1][0][[1]].tolil()
    text[0, 7] = 6
    table = model.explain(text).xs(1, level="class").droplevel("row")
    assert table["evidence"].idxmax() == "x7"
    assert 0 < table.at["x7", "lower"] < table.at["x7", "evidence"] < table.at["x7", "upper"]
    together = model.explain_draws(text).sel({"class": 1, "column": "(words)"}).mean().item()
    assert table["evidence"].drop("(class prior)").sum() == pytest.approx(together, rel=0.02)


def test_partial_fit_after_loading_matches_fit(model, texts, tmp_path):
    (X, y), (new, _) = texts
    first = BayesianNB(random_state=SEED).partial_fit(X[:80], y[:80])
    first.save(tmp_path / "words.nc", include_rows=True)
    both = load(tmp_path / "words.nc").partial_fit(X[80:], y[80:])
    assert both.predict_proba(new) == pytest.approx(model.predict_proba(new), abs=0.01)


def test_multinomial_columns_combine_with_numeric_columns(rng):
    def simulate_sites(row_count):
        y = np.arange(row_count) % 2
        counts = rng.multinomial(rng.integers(3, 15, row_count), np.array([[0.5, 0.3, 0.2], [0.25, 0.35, 0.4]])[y])
        return pd.DataFrame(counts, columns=["oak", "ash", "elm"]).assign(acidity=rng.normal(y)), y

    (X, y), (new, truth) = simulate_sites(150), simulate_sites(1000)
    trees = dict.fromkeys(["oak", "ash", "elm"], "multinomial")
    both = fit_model(X, y, families=trees)
    assert both.families_ == {"acidity": "gaussian"} | trees
    for columns, families in ((["acidity"], "auto"), (list(trees), "multinomial")):
        assert compute_model_loss(both, new, truth) < 0.95 * compute_model_loss(
            fit_model(X[columns], y, families=families), new[columns], truth
        )
