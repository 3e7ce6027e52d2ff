"""One-vs-rest ROC curves."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesnb.evaluation.result import MODEL_NAME, Evaluation, format_metric
from bayesnb.plots import style
from bayesnb.plots.inputs import read_evaluation, select_classes
from bayesnb.utils.exceptions import format_mass

BASELINE_LINESTYLES = ("--", "-.")


def roc(evaluation: Evaluation, ax: Axes | None = None, *, label: Any = None, prob: float | None = None) -> Axes:
    """Plot one-vs-rest ROC curves, marking the operating point of the evaluation's decision rule.

    If a single class is plotted, the curves of the baselines are included. Under cross-validation, a curve is
    the vertical average of the folds' curves.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate` or `evaluate_held_out`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    label : class label, optional
        The class to plot. Defaults to `evaluation.positive` or, if that is None, to the seven largest classes.
    prob : float, optional
        Probability mass of the intervals. Defaults to `evaluation.prob`.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The Axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, evaluate_held_out, plots
    >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
    >>> model = BayesianNB(random_state=0).fit(X[:60], y[:60])
    >>> evaluation = evaluate_held_out(model, X[60:], y[60:])
    >>> ax = plots.roc(evaluation, label=1)
    >>> ax.get_ylabel()
    'True positive rate (sensitivity)'
    >>> plt.close(ax.figure)
    """
    evaluation = read_evaluation(evaluation, prob)
    class_indices = select_classes(evaluation, label)
    ax = style.prepare_axes(ax, 4.8)
    handles: list[Artist] = []
    for class_index in class_indices:
        class_metrics, colour = evaluation.get_class_metrics(class_index), style.get_colour(class_index)
        name = MODEL_NAME if len(class_indices) == 1 else style.truncate_label(evaluation.classes[class_index], 20)
        name += f"\nAUC {format_metric(class_metrics, 'auc', '.2f')}"
        curve = evaluation.rank_rows(MODEL_NAME, class_index).compute_roc_curve()
        handles += ax.plot(*curve, color=colour, zorder=3, label=name)
        _mark_operating_point(ax, class_metrics, colour)
    if len(class_indices) == 1:
        handles += _draw_baselines(ax, evaluation, class_indices[0])
    rule = "Most probable class" if evaluation.threshold is None else f"Threshold {evaluation.threshold:.3g}"
    handles.append(
        Line2D(
            [], [], color=style.DARK_GREY, marker="o", label=f"{rule},\nwith {format_mass(evaluation.prob)} intervals"
        )
    )
    handles += ax.plot([0, 1], [0, 1], ":", color=style.GREY, linewidth=1, zorder=1, label="Random classifier")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    name = style.truncate_label(evaluation.classes[class_indices[0]]) if len(class_indices) == 1 else "each class"
    count_prefix = (
        f"{np.sum(evaluation.labels == class_indices[0]):,} positive of" if len(class_indices) == 1 else "n ="
    )
    style.set_labels(
        ax,
        f"ROC curve for {name} ({count_prefix} {len(evaluation.labels):,})",
        "False positive rate (1 - specificity)",
        "True positive rate (sensitivity)",
    )
    style.add_legend(ax, handles)
    return ax


def _mark_operating_point(ax: Axes, class_metrics: Any, colour: str) -> None:
    false_positive_rate, true_positive_rate = 1 - class_metrics["specificity"], class_metrics["sensitivity"]
    style_kwargs: dict[str, Any] = {"color": colour, "alpha": 0.5, "linewidth": 1}
    ax.hlines(
        true_positive_rate,
        1 - class_metrics["specificity_upper"],
        1 - class_metrics["specificity_lower"],
        **style_kwargs,
    )
    ax.vlines(
        false_positive_rate, class_metrics["sensitivity_lower"], class_metrics["sensitivity_upper"], **style_kwargs
    )
    ax.plot(false_positive_rate, true_positive_rate, "o", color=colour, markeredgecolor="white", markersize=8, zorder=4)


def _draw_baselines(ax: Axes, evaluation: Evaluation, class_index: int) -> list[Artist]:
    baseline_names = [name for name in evaluation.probabilities if name != MODEL_NAME]
    handles: list[Artist] = []
    for name, linestyle in zip(baseline_names, BASELINE_LINESTYLES, strict=False):
        ranking = evaluation.rank_rows(name, class_index)
        label = f"{name}\nAUC {ranking.compute_auc(evaluation.bootstrap)[0]:.2f}"
        handles += ax.plot(*ranking.compute_roc_curve(), linestyle, color=style.GREY, linewidth=0.9, label=label)
    return handles
