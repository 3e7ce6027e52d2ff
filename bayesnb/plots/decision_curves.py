"""Decision curves: net benefit against the risk threshold for treatment."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bayesnb.evaluation.result import MODEL_NAME, Evaluation
from bayesnb.plots import style
from bayesnb.plots.inputs import read_evaluation
from bayesnb.utils.exceptions import format_mass


def decision_curve(
    evaluation: Evaluation,
    ax: Axes | None = None,
    *,
    label: Any = None,
    thresholds: Any = None,
    prob: float | None = None,
) -> Axes:
    """Plot the net benefit of treating by the model, beside treating every row and treating none.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate` or `evaluate_held_out`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    label : class label, optional
        The class that is treated. Defaults to `evaluation.positive`.
    thresholds : array-like, optional
        Probabilities in (0, 1). By default, 0.01 to 0.99.
    prob : float, optional
        Probability mass of the band. Defaults to `evaluation.prob`.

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
    >>> ax = plots.decision_curve(evaluate_held_out(model, X[60:], y[60:]), label=1)
    >>> ax.get_ylabel()
    'Net benefit'
    >>> plt.close(ax.figure)
    """
    evaluation = read_evaluation(evaluation, prob)
    curve = evaluation.compute_net_benefit(thresholds, label=label).sort_index()
    ax, colour = style.prepare_axes(ax), style.get_colour(0)
    ax.fill_between(curve.index, curve["lower"], curve["upper"], color=colour, alpha=0.2, linewidth=0)
    handles: list[Artist] = [
        *ax.plot(curve.index, curve["net_benefit"], color=colour, zorder=3, label=MODEL_NAME),
        Patch(color=colour, alpha=0.2, linewidth=0, label=f"{format_mass(evaluation.prob)} band"),
        *ax.plot(curve.index, curve["treat_all"], "--", color=style.GREY, label="Treat all"),
        ax.axhline(0, color=style.DARK_GREY, linewidth=1, label="Treat none"),
    ]
    # The net benefit falls without bound as the threshold nears 1, so the axis shows little of the negative range.
    maximum = max(curve[["upper", "treat_all"]].to_numpy().max(), 0.01)
    ax.set_ylim(-0.25 * maximum, 1.05 * maximum)
    ax.margins(x=0.01)
    name = style.truncate_label(evaluation.positive if label is None else label)
    title = f"Decision curve for {name} (n = {len(evaluation.labels):,})"
    style.set_labels(ax, title, "Threshold probability for treatment", "Net benefit")
    style.add_legend(ax, handles)
    return ax
