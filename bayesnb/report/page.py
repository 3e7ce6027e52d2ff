"""Render the report template and write the HTML file."""

import os
from importlib.metadata import version
from typing import Any

import jinja2
import pandas as pd

from bayesnb.estimator import BayesianNB
from bayesnb.evaluation.result import format_metric
from bayesnb.export.description import format_prior_table
from bayesnb.inspection.methods import describe_methods
from bayesnb.inspection.models import get_fit, get_word_names
from bayesnb.plots.inputs import check_fitted_model
from bayesnb.report import conclusions
from bayesnb.report.assessment import Assessment, assess_model, find_rare_class
from bayesnb.report.calibration import summarise_calibration
from bayesnb.report.figures import render_figures, render_nomogram
from bayesnb.report.interactions import summarise_interactions
from bayesnb.utils.atomic import write_atomically
from bayesnb.utils.exceptions import format_mass

VISIBLE_PRIOR_ROWS = 20  # further rows are collapsed
MAX_PRIOR_ROWS = 2000
MAX_IMPORTANCE_ROWS, MAX_LABEL_ROWS = 12, 8
MAX_DOUBTFUL_ODDS = 0.1  # of a label against its alternative


def write_report(
    model: BayesianNB,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    *,
    groups: Any = None,
    positive: Any = None,
    threshold: float | None = None,
    prevalence: float | None = None,
    prob: float = 0.9,
) -> None:
    """Write a self-contained HTML report with a summary, figures, a scorecard, a methods paragraph and the priors.

    If X and y are the training data, the model is evaluated by cross-validation; otherwise they are used as a
    held-out set. The report states which. Its figures show individual observations.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Input data.
    y : array-like of shape (n_samples,)
        Class labels.
    path : str or path-like
        Output file. An existing file is replaced atomically.
    groups : array-like of shape (n_samples,), optional
        Group of each row, as in `evaluate`.
    positive : class label, optional
        The positive class. With two classes, defaults to the minority class.
    threshold : float, optional
        Probability at or above which `positive` is predicted. By default, the most probable class is predicted.
    prevalence : float, optional
        Prevalence of `positive` in the target population, for PPV and NPV. Defaults to the prevalence in `y`.
    prob : float, default=0.9
        Probability mass of the intervals, in (0, 1).

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB
    >>> from bayesnb.report import write_report
    >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
    >>> model = BayesianNB(random_state=0).fit(X[:60], y[:60])
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "report.html")
    ...     write_report(model, X[60:], y[60:], path)
    ...     path.exists()
    True
    """
    check_fitted_model(model)
    decision_options = {"positive": positive, "threshold": threshold, "prevalence": prevalence}
    with write_atomically(path) as temporary_path:  # validates the path before the refits start
        assessment = assess_model(model, X, y, groups, prob, decision_options)
        temporary_path.write_text(_render_page(assessment), encoding="utf-8")


def _render_page(assessment: Assessment) -> str:
    model = assessment.model
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesnb.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_metric"] = format_metric
    # Sort user-specified priors first, so that they remain visible for a wide table.
    priors = format_prior_table(model.priors_).sort_values(
        "source", key=lambda source: source != "belief", kind="stable"
    )
    return environment.get_template("page.html.jinja").render(
        model=model,
        convergence=conclusions.summarise_convergence(model.diagnostics_),
        performance=conclusions.summarise_performance(assessment),
        calibration=summarise_calibration(assessment.evaluation),
        interactions=summarise_interactions(model),
        interval_mass=format_mass(assessment.prob),
        caveats=conclusions.collect_caveats(assessment),
        evaluation=assessment.evaluation,
        has_rare_class=find_rare_class(assessment.evaluation) is not None,
        class_rows=_build_class_rows(assessment),
        figures=render_figures(assessment),
        importance=_select_importance_rows(assessment),
        label_errors=_select_label_errors(assessment),
        scorecard=assessment.scorecard,
        nomogram=assessment.scorecard and render_nomogram(assessment.scorecard),
        methods=describe_methods(model),
        priors=priors[:VISIBLE_PRIOR_ROWS].to_dict("records"),
        collapsed_priors=priors[VISIBLE_PRIOR_ROWS:MAX_PRIOR_ROWS].to_dict("records"),
        omitted_prior_count=len(priors[MAX_PRIOR_ROWS:]),
        stacking_weights=model.summary("evidence_weight"),
        version=version("bayesnb"),
    )


def _select_importance_rows(assessment: Assessment) -> pd.DataFrame:
    if assessment.importance is None:
        return pd.DataFrame()
    table = assessment.importance.head(MAX_IMPORTANCE_ROWS).rename(get_word_names(assessment.model))
    return table.rename(columns={"lower": "importance_lower", "upper": "importance_upper"})


def _select_label_errors(assessment: Assessment) -> pd.DataFrame:
    if (table := assessment.label_errors) is None:
        return pd.DataFrame()
    return table[table["probability"] < MAX_DOUBTFUL_ODDS * table["alternative_probability"]].head(MAX_LABEL_ROWS)


def _build_class_rows(assessment: Assessment) -> list[dict[str, Any]]:
    model, evaluation = assessment.model, assessment.evaluation
    proportions = model.summary("proportion")["mean"].to_numpy()
    table = pd.DataFrame(
        {"name": model.classes_, "training_count": model.class_count_, "proportion": proportions}, model.classes_
    )
    table["evaluated_count"] = table["correct_count"] = 0
    if evaluation:
        is_correct = pd.Series(evaluation.calls == evaluation.labels).groupby(evaluation.classes[evaluation.labels])
        table[["evaluated_count", "correct_count"]] = is_correct.agg(["size", "sum"]).reindex(table.index, fill_value=0)
    return table.iloc[get_fit(model).display_order].to_dict("records")
