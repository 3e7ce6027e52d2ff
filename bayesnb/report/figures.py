"""Select the report's figures and render them as PNG images."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesnb import plots
from bayesnb.estimator import BayesianNB
from bayesnb.evaluation.result import Evaluation
from bayesnb.evaluation.rows import FrameOrSparse, get_row_index, select_rows
from bayesnb.inspection.models import get_word_names
from bayesnb.inspection.scorecard import Scorecard
from bayesnb.plots.column_ranking import plot_separation_table
from bayesnb.plots.prior_sensitivity import plot_sensitivity_table
from bayesnb.plots.style import AutoSizedFigure
from bayesnb.report.assessment import Assessment, find_rare_class
from bayesnb.utils.arrays import Ints
from bayesnb.utils.exceptions import BayesNBWarning, format_row, format_value

DPI = 130
MAX_DENSITY_PLOTS = 4
MAX_PLOTTED_ROWS = 2000


@dataclass(frozen=True)
class ReportFigure:
    heading: str  # empty if the figure continues the previous section
    caption: str
    alt_text: str
    png: str  # base64


def render_figures(assessment: Assessment) -> list[ReportFigure]:
    with warnings.catch_warnings(action="ignore", category=BayesNBWarning):  # already collected by the assessment
        return list(_iter_figures(assessment))


def render_nomogram(scorecard: Scorecard) -> ReportFigure:
    return _render_figure("", "", partial(plots.nomogram, scorecard))


def _iter_figures(assessment: Assessment) -> Iterator[ReportFigure]:
    if assessment.evaluation:
        yield from _iter_evaluation_figures(assessment.evaluation)
    if assessment.model.families_ and len(assessment.model.classes_) > 1:
        yield from _iter_column_figures(assessment)
    if assessment.sensitivity_table is not None:
        yield _render_figure(
            "Prior sensitivity",
            "The model was refitted with all prior scales doubled and halved. A short line indicates a prediction "
            f"that is insensitive to the priors. Rows are labelled by {get_row_index(assessment.X).name or 'index'}.",
            partial(plot_sensitivity_table, assessment.sensitivity_table),
        )


def _iter_evaluation_figures(evaluation: Evaluation) -> Iterator[ReportFigure]:
    if len(np.unique(evaluation.labels)) < 2:
        return
    rare_index = find_rare_class(evaluation)
    label = evaluation.positive if rare_index is None else evaluation.classes[rare_index]
    if label is not None and label not in evaluation.classes[evaluation.labels]:
        label, evaluation = None, replace(evaluation, positive=None, threshold=None, prevalence=None)
    yield _render_figure(
        "Calibration",
        "A curve above the dashed line means that the class is more frequent than predicted.",
        partial(plots.calibration, evaluation, label=label),
    )
    if label is None:
        return
    yield _render_figure(
        f"ROC curve for {format_value(label)}",
        "Each point corresponds to a threshold. Lowering it increases both sensitivity and the false positive rate.",
        partial(plots.roc, evaluation, label=label),
    )
    yield _render_figure(
        f"Decision curve for {format_value(label)}",
        "Net benefit is the proportion of true positives, minus that of false positives times the odds of the "
        "threshold. The model is useful at the thresholds where its curve lies above both alternatives.",
        partial(plots.decision_curve, evaluation, label=label),
    )


def _iter_column_figures(assessment: Assessment) -> Iterator[ReportFigure]:
    model, prob = assessment.model, assessment.prob
    row_indices = np.sort(np.random.default_rng(0).permutation(len(assessment.y))[:MAX_PLOTTED_ROWS])
    X, y = select_rows(assessment.X, row_indices), assessment.y[row_indices]
    ranking = plots.separation_table(model, prob=prob)
    ranked_columns = list(ranking.index)
    if ranked_columns:
        yield _render_figure(
            "Class separation",
            "Each column is assessed separately, so redundant columns can all rank highly.",
            partial(plot_separation_table, ranking, prob=prob),
        )
    for rank, column in enumerate(ranked_columns[:MAX_DENSITY_PLOTS]):
        heading = "Class-conditional distributions"
        caption = "Fitted distributions of the top-ranked columns. A poor fit to the data suggests a different family."
        plot = partial(plots.density, model, column, X, y, prob=prob)
        yield _render_figure(*(("", "") if rank else (heading, caption)), plot)
    if len(ranked_columns) > 1:
        map_columns = sorted(ranked_columns[:MAX_DENSITY_PLOTS], key=lambda column: column in model.levels_)
        yield _render_figure(
            "Decision regions",
            "Hatching marks regions where the training data are insufficient to determine the most probable class.",
            partial(plots.decision_map, model, map_columns[0], map_columns[1], X, y, prob=prob),
        )
    uncertain_row = _find_most_uncertain_row(model, X)
    row_label = format_row(get_row_index(assessment.X), row_indices[uncertain_row[0]])
    yield _render_figure(
        "Explanation of an uncertain prediction",
        f"Among the more complete rows, the least confident prediction is for {row_label}. "
        "Each bar is the contribution of a column or word to the log odds.",
        partial(
            plots.evidence,
            model,
            select_rows(X, uncertain_row),
            show_values=False,
            names=list(get_word_names(model).values()) or None,
            prob=prob,
        ),
    )


def _find_most_uncertain_row(model: BayesianNB, X: FrameOrSparse) -> Ints:
    """Return the (1,) index of the least confident prediction among rows with at least the median observed count.

    Empty documents and all-missing rows are often the least confident, but have no contributions to plot.
    """
    observed_counts = X.count(axis=1).to_numpy() if isinstance(X, pd.DataFrame) else X.count_nonzero(axis=1)
    candidate_rows = np.flatnonzero(observed_counts >= np.median(observed_counts))
    return candidate_rows[model.predict_proba(select_rows(X, candidate_rows)).max(axis=1).argmin(keepdims=True)]


def _render_figure(heading: str, caption: str, plot: Callable[..., Axes]) -> ReportFigure:
    figure = AutoSizedFigure(layout="constrained")
    ax = plot(ax=figure.add_subplot())
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=DPI)
    return ReportFigure(heading, caption, ax.get_title(), base64.b64encode(png.getvalue()).decode())
