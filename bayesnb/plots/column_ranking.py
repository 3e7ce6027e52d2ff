"""Rank columns by the Hellinger distance between their class-conditional distributions."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesnb.estimator import BayesianNB
from bayesnb.families.input_families import MultiSelect
from bayesnb.fitting.settings import validate_integer, validate_probability
from bayesnb.plots import style
from bayesnb.plots.column_axis import get_input_family
from bayesnb.plots.inputs import check_fitted_model, get_plottable_columns
from bayesnb.utils.arrays import Floats, compute_central_interval, divide_or_zero
from bayesnb.utils.exceptions import InputError, format_mass

DRAW_COUNT = 1000  # keeps the Monte Carlo error of the interval bounds below the marker size
DEFAULT_TOP = 20
SHORTLIST_FACTOR = 2  # numeric columns that are integrated, as a multiple of `top`


def separation(model: BayesianNB, ax: Axes | None = None, *, top: int = DEFAULT_TOP, prob: float = 0.9) -> Axes:
    """Plot the columns that best separate the classes, with credible intervals.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    top : int, default=20
        Number of columns to plot, in the order of `separation_table`.
    prob : float, default=0.9
        Posterior mass inside each interval, in (0, 1).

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
    >>> ax = plots.separation(model)
    >>> ax.get_title()
    'Class separation by column'
    >>> plt.close(ax.figure)
    """
    return plot_separation_table(separation_table(model, top, prob=prob), ax, top, prob)


def plot_separation_table(
    table: pd.DataFrame, ax: Axes | None = None, top: int = DEFAULT_TOP, prob: float = 0.9
) -> Axes:
    """Plot the first `top` rows of the result of `separation_table`."""
    if table.empty:
        raise InputError("model has no columns to rank. See model.families_ and model.diagnostics_ for the reason.")
    top_rows = table.head(top)
    ax = style.prepare_axes(ax, style.compute_height(len(top_rows)))
    y_positions = np.arange(len(top_rows))
    ax.hlines(y_positions, top_rows["lower"], top_rows["upper"], color=style.get_colour(0), linewidth=2)
    ax.plot(top_rows["separation"], y_positions, "o", color=style.get_colour(0), clip_on=False)
    ax.set_xlim(0, 1)
    style.set_row_labels(ax, [style.truncate_label(name) for name in top_rows.index])
    title_suffix = f" (top {len(top_rows)} of {len(table):,})" if len(top_rows) < len(table) else ""
    style.set_labels(
        ax,
        f"Class separation by column{title_suffix}",
        f"Hellinger distance, with {format_mass(prob)} credible intervals\n(0: identical distributions; 1: no overlap)",
    )
    return ax


def separation_table(model: BayesianNB, top: int = DEFAULT_TOP, *, prob: float = 0.9) -> pd.DataFrame:
    """Rank the columns by the Hellinger distance between the classes.

    In each posterior draw, the distance √(1 - ∫ √(p q)) between two class-conditional densities is averaged over all
    pairs of classes. Multinomial columns are excluded.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    top : int, default=20
        The ``2 * max(top, 20)`` numeric columns that rank highest under a Gaussian approximation are integrated
        numerically. The remaining numeric columns keep the approximation and are listed last.
    prob : float, default=0.9
        Posterior mass inside each interval, in (0, 1).

    Returns
    -------
    table : DataFrame
        Indexed by column, in descending order of `separation` (the posterior mean distance). `lower` and `upper`
        bound its credible interval, and `approximate` marks the Gaussian approximations.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, plots
    >>> X, y = make_blobs(n_samples=60, centers=2, cluster_std=2, random_state=0)
    >>> model = BayesianNB(random_state=0).fit(X, y)
    >>> plots.separation_table(model).columns.tolist()
    ['separation', 'lower', 'upper', 'approximate']
    """
    check_fitted_model(model)
    prob = validate_probability("prob", prob)
    shortlist_size = SHORTLIST_FACTOR * max(validate_integer("top", top, 1), DEFAULT_TOP)
    columns = get_plottable_columns(model)
    approximate_distances = _compute_gaussian_distances(model, columns)
    approximate_columns = sorted(approximate_distances, key=lambda name: -approximate_distances[name].mean())[
        shortlist_size:
    ]
    distances = {name: approximate_distances[name] for name in approximate_columns}
    distances |= {name: _integrate_distance(model, name) for name in columns if name not in distances}
    records = [(draws.mean(), *compute_central_interval(draws, prob)) for draws in distances.values()]
    table = pd.DataFrame(records, pd.Index(distances, name="column"), ["separation", "lower", "upper"], dtype=float)
    table["approximate"] = table.index.isin(approximate_columns)
    return table.sort_values(["approximate", "separation"], ascending=[True, False])


def _integrate_distance(model: BayesianNB, column: str) -> Floats:
    """Return (draw,) mean Hellinger distances, integrating the column's densities over a grid."""
    widths = model.column_grid(column)
    mass = _move_draws_last(model.column_density(column, widths.index, DRAW_COUNT)) * widths.to_numpy()[:, None]
    if isinstance(get_input_family(model, column), MultiSelect):  # the overlaps of independent options multiply
        roots = np.sqrt(np.stack([mass, np.maximum(1 - mass, 0)], axis=1))  # (class, selected or not, option, draw)
        return _compute_mean_distance(
            (root * roots[index + 1 :]).sum(axis=1).prod(axis=1) for index, root in enumerate(roots)
        )
    sqrt_mass = np.sqrt(divide_or_zero(mass, mass.sum(axis=1, keepdims=True)))
    return _compute_mean_distance(
        (sqrt_mass[class_index] * sqrt_mass[class_index + 1 :]).sum(axis=1) for class_index in range(len(sqrt_mass))
    )


def _compute_gaussian_distances(model: BayesianNB, columns: list[str]) -> dict[str, Floats]:
    """Return (draw,) distances under a Gaussian approximation, for each column that has a mean and an sd."""
    moments = model.column_moments()
    if "mean" not in moments:
        return {}
    names = moments.indexes["feature"].intersection(columns)
    mean, sd = (_move_draws_last(moments[name].sel(feature=names)) for name in ("mean", "sd"))
    distances = _compute_mean_distance(
        _compute_gaussian_overlap(mean, sd, class_index) for class_index in range(len(mean))
    )
    return dict(zip(names, distances, strict=True))


def _move_draws_last(draws: xr.DataArray) -> Floats:
    """Convert single-chain (chain, draw, class, value) draws to (class, value, draw)."""
    return np.ascontiguousarray(np.moveaxis(draws.to_numpy()[0], 0, -1), dtype=float)


def _compute_mean_distance(overlaps: Iterable[Floats]) -> Floats:
    """Average the Hellinger distance over class pairs, given each class's overlaps with all later classes."""
    totals = [np.sqrt(np.maximum(1 - overlap, 0)).sum(axis=0) for overlap in overlaps]
    pair_count = len(totals) * (len(totals) - 1) / 2
    return np.sum(totals, axis=0) / max(pair_count, 1)


def _compute_gaussian_overlap(mean: Floats, sd: Floats, class_index: int) -> Floats:
    """Compute the Bhattacharyya coefficient ∫ √(p q) between a class and each later class."""
    later_classes = slice(class_index + 1, None)
    variance_sum = sd[class_index] ** 2 + sd[later_classes] ** 2
    return np.sqrt(2 * sd[class_index] * sd[later_classes] / variance_sum) * np.exp(
        -((mean[class_index] - mean[later_classes]) ** 2) / (4 * variance_sum)
    )
