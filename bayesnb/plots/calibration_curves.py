"""Reliability diagrams and per-class calibration curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesnb.evaluation.bootstrap import summarise_draws
from bayesnb.evaluation.result import MODEL_NAME, Evaluation, format_metric
from bayesnb.plots import style
from bayesnb.plots.inputs import read_evaluation, select_classes
from bayesnb.utils.arrays import Bools, Floats
from bayesnb.utils.exceptions import format_mass

MAX_BINS = 8


def reliability(evaluation: Evaluation, ax: Axes | None = None, *, prob: float | None = None) -> Axes:
    """Plot a reliability diagram for each model in an evaluation.

    Rows are binned by the probability of the positive class. Without a positive class, they are binned by that of
    their predicted class; the errors of different classes can then cancel, so see `calibration` too.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate` or `evaluate_held_out`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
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
    >>> ax = plots.reliability(evaluation)
    >>> ax.get_title()
    'Reliability diagram (n = 40)'
    >>> plt.close(ax.figure)
    """
    evaluation, ax = read_evaluation(evaluation, prob), style.prepare_axes(ax, 4.8)
    positive_index = evaluation.positive_index
    minimum = 1 / len(evaluation.classes) if positive_index is None else 0
    edges = np.linspace(minimum, 1, _choose_bin_count(len(evaluation.labels)) + 1)[1:-1]
    handles: list[Artist] = []
    for model_index, (name, probabilities) in enumerate(evaluation.probabilities.items()):
        class_indices = probabilities.argmax(axis=1) if positive_index is None else positive_index
        predicted = probabilities[np.arange(len(probabilities)), class_indices]
        bins = _summarise_bins(predicted, evaluation.labels == class_indices, edges, evaluation)
        colour = style.get_colour(model_index)
        style_kwargs: dict[str, Any] = {"color": colour, "marker": style.get_marker(model_index), "clip_on": False}
        style_kwargs |= {"zorder": 3} if name == MODEL_NAME else {"linewidth": 0.8, "markersize": 4, "alpha": 0.7}
        handles += ax.plot(bins["predicted"], bins["observed"], label=name, **style_kwargs)
        if name == MODEL_NAME:
            handles.append(_draw_bin_intervals(ax, bins, colour, evaluation.prob))
    handles += _draw_diagonal(ax, minimum)
    if positive_index is None:
        ax.text(0.97, 0.15, "Below the diagonal: overconfident", color=style.GREY, ha="right", transform=ax.transAxes)
        axis_labels = "Probability of the predicted class", "Observed accuracy"
    else:
        axis_labels = _format_axis_labels(style.truncate_label(evaluation.positive))
    style.set_labels(ax, f"Reliability diagram (n = {len(evaluation.labels):,})", *axis_labels)
    style.add_legend(ax, handles)
    return ax


def calibration(
    evaluation: Evaluation, ax: Axes | None = None, *, label: Any = None, prob: float | None = None
) -> Axes:
    """Plot the observed proportion of a class against its predicted probability.

    The curve and its band are those of `Evaluation.compute_calibration_curve`. For a single class, the points are the
    observed proportions in bins.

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
    >>> ax = plots.calibration(evaluation, label=1)
    >>> ax.get_xlabel()
    'Predicted probability (1)'
    >>> plt.close(ax.figure)
    """
    evaluation = read_evaluation(evaluation, prob)
    class_indices = select_classes(evaluation, label)
    ax = style.prepare_axes(ax, 4.8)
    handles = [_draw_smooth_curve(ax, evaluation, class_index) for class_index in class_indices]
    handles.append(Patch(color=style.GREY, alpha=0.2, linewidth=0, label=f"{format_mass(evaluation.prob)} band"))
    name = "each class"
    if len(class_indices) == 1:
        (class_index,) = class_indices
        name, colour = style.truncate_label(evaluation.classes[class_index]), style.get_colour(class_index)
        predicted, is_member = evaluation.probabilities[MODEL_NAME][:, class_index], evaluation.labels == class_index
        bins = _summarise_bins(predicted, is_member, _compute_equal_mass_edges(predicted, is_member.sum()), evaluation)
        handles += ax.plot(bins["predicted"], bins["observed"], "o", color=colour, markersize=5, label="Binned rows")
        handles.append(_draw_bin_intervals(ax, bins, colour, evaluation.prob))
    handles += _draw_diagonal(ax, 0)
    style.set_labels(ax, f"Calibration curve (n = {len(evaluation.labels):,})", *_format_axis_labels(name))
    style.add_legend(ax, handles)
    return ax


def _format_axis_labels(class_name: str) -> tuple[str, str]:
    return f"Predicted probability ({class_name})", f"Observed proportion ({class_name})"


def _draw_diagonal(ax: Axes, minimum: float) -> list[Line2D]:
    ax.set(xlim=(minimum - 0.03, 1.03), ylim=(-0.07, 1.03))
    return ax.plot([minimum, 1], [minimum, 1], "--", color=style.GREY, lw=1, zorder=1, label="Perfect calibration")


def _draw_smooth_curve(ax: Axes, evaluation: Evaluation, class_index: int) -> Artist:
    label, colour = evaluation.classes[class_index], style.get_colour(class_index)
    curve, metrics = evaluation.compute_calibration_curve(label), evaluation.get_class_metrics(class_index)
    legend_lines = [style.truncate_label(label, 20)]
    for name in ("intercept", "slope"):
        if text := format_metric(metrics, f"calibration_{name}", "z.2f"):
            legend_lines.append(f"{name} {text}")
    ax.fill_between(curve.index, curve["lower"], curve["upper"], color=colour, alpha=0.15, linewidth=0)
    return ax.plot(curve.index, curve["observed"], color=colour, label="\n".join(legend_lines))[0]


def _draw_bin_intervals(ax: Axes, bins: pd.DataFrame, colour: str, prob: float) -> Artist:
    """Draw each bin's interval and row count, and return their legend entry."""
    ax.vlines(bins["predicted"], bins["lower"], bins["upper"], color=colour, alpha=0.45)
    style_kwargs: dict[str, Any] = {"color": colour, "fontsize": "small", "ha": "center", "va": "top"}
    for predicted, lower, row_count in zip(bins["predicted"], bins["lower"], bins["rows"], strict=True):
        ax.annotate(
            f"{row_count:,}",
            (predicted, lower),
            (0, -4),
            textcoords="offset points",
            path_effects=style.TEXT_OUTLINE,
            **style_kwargs,
        )
    return Line2D([], [], color=colour, alpha=0.45, label=f"{format_mass(prob)} interval\nand bin count")


def _choose_bin_count(row_count: int) -> int:
    return int(np.clip(np.sqrt(row_count) / 4, 2, MAX_BINS))


def _compute_equal_mass_edges(predicted: Floats, member_count: int) -> Floats:
    """Return inner bin edges with equal expected member counts, so that a rare class spans several bins."""
    bin_count = int(np.clip(np.sqrt(member_count) / 1.5, 2, MAX_BINS))
    sorted_probabilities = np.sort(predicted)
    edges = np.interp(
        np.arange(1, bin_count) / bin_count * sorted_probabilities.sum(),
        sorted_probabilities.cumsum(),
        sorted_probabilities,
    )
    # Rounding to 0.1 prevents the bins of a confident model from concentrating near 0 or 1.
    return np.unique(edges.round(1).clip(0.1, 0.9))


def _summarise_bins(predicted: Floats, outcomes: Bools, edges: Floats, evaluation: Evaluation) -> pd.DataFrame:
    """Return each non-empty bin's mean prediction, observed proportion with its interval, and row count."""
    bin_indices = np.digitize(predicted, edges)
    bin_masks = [bin_indices == bin_index for bin_index in np.unique(bin_indices)]
    records = [
        (
            predicted[mask].mean(),
            *summarise_draws(evaluation.bootstrap.compute_mean(outcomes, mask), evaluation.prob),
            mask.sum(),
        )
        for mask in bin_masks
    ]
    return pd.DataFrame(records, columns=["predicted", "observed", "lower", "upper", "rows"])
