import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy import sparse, special
from sklearn.metrics import roc_auc_score

from bayesnb import BayesianNB, BayesNBWarning, Belief, Evaluation, InputError, evaluate, load, plots
from bayesnb.evaluation.result import format_metric
from bayesnb.report import page, write_report
from bayesnb.report.calibration import summarise_calibration
from tests.helpers import SEED

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture
def render_report(tmp_path):
    """Return a function that writes a report and returns its text."""

    def write_and_read(model, X, y, **options):
        write_report(model, X, y, tmp_path / "report.html", **options)
        body = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    return write_and_read


@pytest.fixture
def render_text(render_report, monkeypatch):
    """Like `render_report`, but skips the figures, which dominate the run time."""
    monkeypatch.setattr(page, "render_figures", lambda assessment: [])
    return render_report


@pytest.fixture
def without_rows(fitted, tmp_path):
    fitted.save(tmp_path / "model.nc")
    return load(tmp_path / "model.nc")


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_report_renders_offline_in_browser_and_escapes_names(make_mixed, tmp_path):
    X, y = make_mixed(500)
    column, label, target = "<img src=x>身高", "<script>alert(1)</script>", '"><b>{{ 7 * 7 }}'
    X, y = X.rename(columns={"height": column}), y.replace("a", label).rename(target)
    path = tmp_path / "report.html"
    write_report(BayesianNB(random_state=SEED).fit(X, y), X, y, path)
    assert path.stat().st_size < 3_000_000
    assert list(tmp_path.iterdir()) == [path]

    requests, errors = [], []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        tab = browser.new_page(offline=True, viewport={"width": 400, "height": 800})
        tab.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "requestfailed"):
            tab.on(event, lambda error: errors.append(error))
        tab.goto(path.as_uri())
        assert tab.locator("h2").all_inner_texts() == [
            "Summary",
            "Figures",
            "Column importance",
            "Doubtful labels",
            "Methods",
            "Priors",
        ]
        assert tab.title() == f"Predicting {target}"
        assert {column, label} < set(tab.locator("td").all_inner_texts())
        assert tab.locator("script, b").count() == 0
        assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0 && !!image.alt)") == [True] * 9
        assert tab.evaluate("document.documentElement.scrollWidth") <= 400
        assert tab.locator("tr").count() < 50, "no table of raw rows"
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


@pytest.mark.slow
def test_small_sample_verdict_is_inconclusive(students, render_report):
    text = render_report(
        BayesianNB(priors={"身高": {"男": Belief(mean=(168, 178))}}, random_state=SEED).fit(*students), *students
    )
    assert "The sampler converged." in text
    assert "too small for a reliable evaluation" in text
    assert "fewer than 5 training rows of class '女', '男'" in text
    assert re.search(r"Prior 身高 gaussian \(auto\) 男 belief mean=\(168", text)


@pytest.mark.slow
def test_shuffled_training_rows_are_cross_validated_after_loading(without_rows, mixed, render_text):
    X, y = mixed
    text = render_text(without_rows, X[::-1], y[::-1])
    assert "evaluated by 5-fold cross-validation" in text
    assert "logistic regression" in text
    assert "was not checked" not in text


def test_new_rows_are_scored_as_held_out(without_rows, make_mixed, render_report):
    X, y = make_mixed(90, seed=1)
    X.loc[0, "ward"] = "attic"
    text = render_report(without_rows, X, y)
    with pytest.warns(BayesNBWarning):
        is_correct = without_rows.predict(X) == y
    assert f"{is_correct.sum()} of 90 rows classified correctly" in text
    assert re.search(rf"b 20 3\d\.\d% {is_correct[y == 'b'].sum()} of 30", text)
    assert "used as a held-out set" in text
    assert "Prior sensitivity was not checked" in text
    assert text.count("'attic' in column 'ward'") == 1


def test_inaccurate_model_is_flagged(fitted, make_mixed, render_text):
    X, y = make_mixed(150, seed=1)
    text = render_text(fitted, X, y.map({"a": "c", "b": "b", "c": "a"}))
    assert "Accuracy is not significantly higher" in text
    assert "is overconfident" in text
    assert "Sensitivity is below 50% for class 'a'" in text


@pytest.mark.slow
def test_rare_class_verdict_uses_per_class_metrics(rng, render_report):
    y = np.repeat(["ill", "well"], [24, 176])
    X, new = rng.normal(size=(2, 200, 2)) + 0.8 * (y == "ill")[:, None]
    model = BayesianNB(random_state=SEED).fit(X, y)
    text = render_report(model, new, y)
    area = roc_auc_score(y == "ill", model.predict_proba(new)[:, 0])
    assert f"The one-vs-rest AUC for 'ill' is {area:.2f}" in text
    assert "not significantly" not in text
    assert "Sensitivity is below 50% for class 'ill'. A lower threshold" in text
    assert text.index("One-vs-rest metrics") < text.index("Overall metrics")
    assert "ROC curve for 'ill'" in text


@pytest.mark.slow
def test_report_accepts_threshold_and_groups(fitted, make_mixed, render_text):
    X, y = make_mixed(90, seed=1)
    text = render_text(fitted, X, y, positive="b", threshold=0.2, groups=np.arange(90) // 3)
    true_positives = np.sum(fitted.predict_proba(X[y == "b"])[:, 1] >= 0.2)
    assert f"{true_positives} of 30 rows of 'b' detected" in text


def test_low_recall_class_is_reported_at_any_sample_size(fitted, make_mixed, render_text):
    X, y = make_mixed(9, seed=1)
    y[:] = fitted.predict(X)
    y[0] = next(label for label in "abc" if label != y[0])
    is_retained = (y != y[0]) | (y.index == 0)
    assert f"Sensitivity is below 50% for class '{y[0]}'" in render_text(fitted, X[is_retained], y[is_retained])


def test_convergence_failure_is_reported(students, render_text):
    with pytest.warns(BayesNBWarning):
        model = BayesianNB(draws=20, random_state=SEED).fit(*students)
    text = render_text(model, *students)
    assert "The sampler did not converge." in text
    assert " ".join(model.diagnostics_[0].message.split()) in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("class_prior", "expected"), [(None, "metrics exclude class 'lone'"), ([3, 3, 3, 1], "could not be evaluated")]
)
def test_single_row_class_is_reported_as_unscored(mixed, render_report, class_prior, expected):
    X, y = mixed
    y[0] = "lone"
    text = render_report(BayesianNB(class_prior=class_prior, random_state=SEED).fit(X, y), X, y)
    assert expected in text
    assert re.search(r"lone 1 \S+ not evaluated", text)


@pytest.mark.slow
def test_report_handles_learned_dependence_on_array_with_integer_labels(mixed, render_report):
    X, y = mixed[0][["height", "weight"]].to_numpy(), np.arange(60) % 3
    text = render_report(BayesianNB(dependence="learn", random_state=SEED).fit(X, y), X, y)
    assert re.search(r"where a source is used: (\d\.\d\d \([^)]+\)[,.] ){3}", text)
    assert "Decision regions" in text


@pytest.mark.slow
def test_report_preserves_row_index_and_integer_column_labels(rng, render_report):
    y = np.arange(60) % 2
    X, new = rng.normal(size=(2, 60, 2)) + np.outer(y, [3, 0]) + [0, 100]
    model = BayesianNB(random_state=SEED).fit(X, y)
    new[7, 1] = -1e6
    table = pd.DataFrame(new, pd.RangeIndex(500, 560, name="sample"))[[1, 0]]
    text = render_report(model, table, y)
    with pytest.warns(BayesNBWarning):
        probabilities = model.predict_proba(new)
    assert f"{np.sum(probabilities.argmax(axis=1) == y)} of 60 rows classified" in text
    assert "in row 507 (by sample)" in text
    assert f"least confident prediction is for row {500 + probabilities.max(axis=1).argmin()} (by sample)" in text


def test_sample_weight_caveat_is_reported(students, render_text):
    model = BayesianNB(random_state=SEED).fit(*students, sample_weight=[3, 1, 1, 2])
    assert "refits are unweighted" in render_text(model, *students)


def test_report_handles_model_without_usable_columns(render_report):
    X, y = pd.DataFrame({"constant": np.ones(8)}), [*"ab"] * 4
    model = BayesianNB(random_state=SEED).fit(X, y)
    assert "No sampling was required" in render_report(model, X, y)


def test_failed_report_preserves_existing_file(fitted, mixed, tmp_path):
    X, y = mixed
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(InputError, match="no class 'z'"):
        write_report(fitted, X, y.replace("a", "z"), path)
    with pytest.raises(InputError, match="existing directory"):
        write_report(fitted, X, y, tmp_path / "absent" / "report.html")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.allow_warnings("wild_value", "ignored_values")
@pytest.mark.slow
def test_outlier_is_reported_once(render_text, rng):
    y = np.arange(60) % 2
    X = pd.DataFrame({"pulse": rng.normal(70 + 10 * y, 5), "age": rng.normal(size=60)})
    X.loc[5, "pulse"] = 7000
    model = BayesianNB(random_state=SEED).fit(X, y)
    assert render_text(model, X, y).count("typos") == 1
    assert "7000" in render_text(model, X[:40], y[:40])


@pytest.mark.slow
def test_least_certain_document_is_nonempty_and_labelled_by_vocabulary(render_report, monkeypatch, rng):
    y = np.arange(40) % 2
    counts = rng.poisson(np.where(y[:, None], [5, 2, 2], [2, 5, 2]))
    counts[7] = 0
    X = sparse.csr_array(counts)
    model = BayesianNB(random_state=SEED).fit(X, y)
    model.notes_["text"] = {"column": "review", "vocabulary": ["good", "bad", "tea"], "alone": True}
    drawn, draw = [], plots.evidence
    monkeypatch.setattr(
        plots, "evidence", lambda *arguments, **options: drawn.append(draw(*arguments, **options)) or drawn[0]
    )
    assert "least confident prediction is for row 7 " not in render_report(model, X, y)
    assert {"good", "bad"} < {label.get_text() for label in drawn[0].get_yticklabels()}


@pytest.mark.slow
def test_report_names_miscalibration_and_a_loss_to_guessing(rng, render_text):
    y, site_y = np.arange(200) % 2, (np.arange(280) % 14 > 0).astype(int)
    X, site_X, similar_X = (rng.normal(1.2 * labels[:, None], size=(len(labels), 2)) for labels in (y, site_y, y))
    model = BayesianNB(random_state=SEED).fit(X, y)
    text = render_text(model, site_X, site_y, positive=1, groups=np.repeat(["north", "south"], 140), prob=0.95)
    assert "worse than guessing" in text
    assert re.search(r"too low: their mean is \d\d\.\d%, and the observed proportion is 92\.9%", text)
    assert re.search(r"Metrics by group .* south n = 140", text)
    assert "Ranges are 95% intervals" in text
    assert "ensemble on a naive Bayes base" in text
    text = render_text(model, similar_X, y)
    assert "No miscalibration was detected" in text
    assert "worse than guessing" not in text


@pytest.mark.parametrize(
    ("site_proportions", "expected"),
    [
        ([[0.6, 0.2, 0.2], [0.5, 0.25, 0.25]], "For 'a', the probabilities are too low"),
        ([[0.6, 0.2, 0.2], [0.1, 0.45, 0.45]], "In group 0, for 'a', the probabilities are too low"),
        ([[0.35, 0.3, 0.35], [0.3, 0.35, 0.35]], "A small sample"),
    ],
)
def test_miscalibration_of_three_classes_is_found_at_two_sites(site_proportions, expected, rng):
    labels = np.concatenate([np.repeat(range(3), np.rint(200 * np.array(row)).astype(int)) for row in site_proportions])
    logits = rng.normal(np.eye(3)[labels])  # these are the log likelihoods, up to a constant
    probabilities = special.softmax(logits, axis=1)
    evaluation = Evaluation(
        "a test set",
        np.array([*"abc"]),
        labels,
        {"bayesnb": probabilities},
        logits > 0,
        0.9,
        groups=np.arange(400) // 200,
    )
    assert expected in summarise_calibration(evaluation).detail


def test_subjects_with_many_rows_are_not_tested_as_sites(rng):
    groups = np.arange(400) // 25
    labels = groups % 2
    logits = rng.normal(np.eye(2)[labels])
    probabilities = {"bayesnb": special.softmax(logits, axis=1)}
    evaluation = Evaluation(
        "a test set", np.arange(2), labels, probabilities, logits > 0, 0.9, groups=groups, positive=1
    )
    assert summarise_calibration(evaluation).is_acceptable


@pytest.mark.slow
def test_report_agrees_with_evaluate(fitted, mixed, render_text):
    scores = evaluate(fitted, *mixed).scores.loc["bayesnb"]
    assert format_metric(scores, "log_loss") in render_text(fitted, *mixed)
