"""Plot of the sensitivity of predictions to the priors."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from bayesnb.estimator import BayesianNB
from bayesnb.fitting.settings import validate_integer
from bayesnb.plots import style
from bayesnb.plots.inputs import check_fitted_model

DEFAULT_TOP = 15
PRIOR_STYLES: dict[str, dict[str, Any]] = {
    "weaker": {"label": "Weaker priors", "color": style.get_colour(0), "marker": "s"},
    "probability": {"label": "Original priors", "color": style.DARK_GREY, "marker": "|", "markersize": 13, "zorder": 3},
    "stronger": {"label": "Stronger priors", "color": style.get_colour(1), "marker": "^"},
}


def sensitivity(
    model: BayesianNB, X: Any, ax: Axes | None = None, *, factor: float = 2.0, top: int = DEFAULT_TOP
) -> Axes:
    """Plot the predictions that are most sensitive to the scale of the priors.

    The model is refitted twice, so it must store its training rows. Rows whose predicted class changes come first.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Rows to predict.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    factor : float, default=2.0
        The prior scales are multiplied by `factor` in one refit and divided by it in the second.
    top : int, default=15
        Number of rows to plot.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The Axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, plots
    >>> X, y = make_blobs(n_samples=60, centers=2, cluster_std=2, random_state=0)
    >>> model = BayesianNB(random_state=0).fit(X, y)
    >>> ax = plots.sensitivity(model, X, top=5)
    >>> len(ax.get_yticklabels())
    5
    >>> plt.close(ax.figure)
    """
    check_fitted_model(model)
    top = validate_integer("top", top, 1)
    return plot_sensitivity_table(model.sensitivity(X, factor), ax, top)


def plot_sensitivity_table(table: pd.DataFrame, ax: Axes | None = None, top: int = DEFAULT_TOP) -> Axes:
    """Plot the result of `BayesianNB.sensitivity`. Rows whose predicted class changes come first."""
    top_rows = table.sort_values(["changes_label", "max_shift"], ascending=False).head(top)
    ax = style.prepare_axes(ax, style.compute_height(len(top_rows)))
    y_positions, probabilities = np.arange(len(top_rows)), top_rows[list(PRIOR_STYLES)]
    ax.hlines(y_positions, probabilities.min(axis=1), probabilities.max(axis=1), color=style.GREY)
    handles: list[Artist] = []
    for name, style_kwargs in PRIOR_STYLES.items():
        handles += ax.plot(probabilities[name], y_positions, linestyle="", clip_on=False, **style_kwargs)
    ax.set_xlim(0, 1)
    style.set_row_labels(ax, [_format_row_label(row) for row in top_rows.itertuples()])
    title_suffix = f"\nThe {len(top_rows)} most sensitive rows" if len(top_rows) < len(table) else ""
    style.set_labels(
        ax,
        f"Prior sensitivity: {table['changes_label'].sum():,} of {len(table):,} rows change class{title_suffix}",
        "Probability of the originally predicted class",
    )
    style.add_legend(ax, handles)
    return ax


def _format_row_label(row: Any) -> str:
    labels = dict.fromkeys([row.label, row.weaker_label, row.stronger_label])
    return f"row {style.truncate_label(row.Index, 12)}: " + " → ".join(
        style.truncate_label(label, 12) for label in labels
    )
