"""Decision regions over two columns, with their posterior uncertainty."""

import warnings
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import Bbox
from scipy import ndimage, sparse, special

from bayesnb.estimator import BayesianNB
from bayesnb.fitting.settings import validate_probability
from bayesnb.inspection.models import get_fit
from bayesnb.plots import style
from bayesnb.plots.column_axis import ColumnAxis
from bayesnb.plots.inputs import get_input_columns, read_observations
from bayesnb.preprocessing.encoding import encode_input
from bayesnb.utils.arrays import Bools, Floats, Ints, Labels, compute_central_interval
from bayesnb.utils.exceptions import BayesNBWarning, InputError, format_list, format_mass, format_value
from bayesnb.utils.parallel import use_threads

GRID_SIZE = 40  # prediction points per axis
PIXEL_COUNT = 300  # interpolated pixels per axis
MAX_TINT = 0.36  # keeps points visible on a background of the same colour
MAX_LEGEND_CLASSES = 20
HATCHES = ("//", "\\\\")  # for the wider and the narrower interval; the two patterns combine into cross-hatching
INNER_PROB = 0.5
HATCH_COLOUR = "#00000040"
CHARACTER_PIXELS, LINE_PIXELS = 4.5, 12  # approximate text size, in grid pixels


def decision_map(
    model: BayesianNB,
    x_column: str,
    y_column: str,
    X: Any = None,
    y: Any = None,
    ax: Axes | None = None,
    *,
    prob: float = 0.9,
) -> Axes:
    """Plot the most probable class over two columns, with all remaining columns marginalised out.

    The colour fades as the probability of that class decreases. Hatching marks where its credible interval
    overlaps that of another class, and cross-hatching where the 50% intervals overlap.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    x_column, y_column : str
        Names of the two columns. Each may be numeric, categorical or ordinal.
    X : array-like or DataFrame of shape (n_samples, n_features), optional
        Observations to overlay. Defaults to the training rows, if the model stores them.
    y : array-like of shape (n_samples,), optional
        Class labels of `X`. Required if `X` is given.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    prob : float, default=0.9
        Posterior mass of the intervals whose overlap is hatched, in (0, 1).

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
    >>> ax = plots.decision_map(model, "x0", "x1")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('x0', 'x1')
    >>> plt.close(ax.figure)
    """
    display_order = get_fit(model).display_order
    masses = sorted({validate_probability("prob", prob), INNER_PROB}, reverse=True)
    if x_column == y_column:
        raise InputError(f"x_column and y_column are both {format_value(x_column)}. Pass two different columns.")
    frame, directions, labels = read_observations(model, [x_column, y_column], X, y)
    x_axis, y_axis = (ColumnAxis.from_model(model, name, frame[name], GRID_SIZE) for name in (x_column, y_column))
    with warnings.catch_warnings(action="ignore", category=BayesNBWarning):  # grid corners may be outliers
        probabilities, *bounds = _predict_on_grid(model, x_axis, y_axis, masses)
    predicted_classes = probabilities.argmax(axis=0)
    is_predicted = np.arange(len(probabilities))[:, None, None] == predicted_classes

    ax = style.prepare_axes(ax, 5.2)
    pixel_grids = x_axis.create_grid(PIXEL_COUNT), y_axis.create_grid(PIXEL_COUNT)
    ax.pcolormesh(*pixel_grids, _compute_region_colours(probabilities), shading="nearest", rasterized=True)
    for hatch, lower, upper in zip(HATCHES, bounds[::2], bounds[1::2], strict=False):
        margin = (lower * is_predicted).max(axis=0) - (upper * ~is_predicted).max(axis=0)
        overlap_contours = ax.contourf(*pixel_grids, margin, [-2, 0], colors="none", hatches=[hatch])
        overlap_contours.set(edgecolor=HATCH_COLOUR, linewidth=0)
    for region in is_predicted[np.unique(predicted_classes)]:
        ax.contour(*pixel_grids, ndimage.gaussian_filter(1.0 * region, 1.5), [0.5], colors=style.GREY, linewidths=0.7)
    is_censored = directions.to_numpy().any(axis=1)
    _draw_observations(
        ax, [_jitter_coordinates(column_axis, frame) for column_axis in (x_axis, y_axis)], labels, is_censored
    )
    _label_regions(ax, *pixel_grids, predicted_classes, model.classes_)
    x_axis.configure_axis(ax.xaxis)
    y_axis.configure_axis(ax.yaxis)
    title_suffix = "\nwith the remaining columns marginalised out" if len(model.families_) > 2 else ""
    style.set_labels(
        ax,
        f"Most probable class (lighter: lower probability){title_suffix}",
        _format_axis_label(x_axis),
        _format_axis_label(y_axis),
    )
    style.add_legend(ax, _create_legend_handles(model.classes_, display_order, masses, bool(is_censored.any())))
    return ax


def _format_axis_label(column_axis: ColumnAxis) -> str:
    """Return the axis label. Point masses are excluded, since adjacent values do not predict them."""
    return column_axis.label + (
        f" (excluding {format_list(column_axis.point_masses, 3)})" if column_axis.point_masses else ""
    )


def _predict_on_grid(model: BayesianNB, x_axis: ColumnAxis, y_axis: ColumnAxis, masses: list[float]) -> Floats:
    """Return the mean probabilities, then the bounds for each of `masses`, as (statistic, class, y pixel, x pixel)."""
    shape = len(y_axis.values), len(x_axis.values)
    grid = pd.DataFrame(
        {x_axis.column: np.tile(x_axis.values, shape[0]), y_axis.column: np.repeat(y_axis.values, shape[1])}
    )
    posterior = get_fit(model).posterior
    schema, rows = posterior.schema, encode_input(posterior.schema, _add_missing_columns(model, grid)).rows
    # With gaps="informative" a missing value is evidence, so the other columns' indicators are masked too.
    rows = rows.mask_values(np.isin(schema.parent_indices, list(map(schema.get_column_index, grid)))[None])
    with use_threads(model.n_jobs):
        summaries = posterior.summarise_draws(rows, partial(_summarise_logits, masses=masses))
    grid_summaries = summaries.T.reshape(-1, len(model.classes_), *shape)
    return _build_interpolation_matrix(y_axis) @ grid_summaries @ _build_interpolation_matrix(x_axis).T


def _add_missing_columns(model: BayesianNB, grid: pd.DataFrame) -> pd.DataFrame:
    """Add the model's remaining input columns to `grid` as missing values, with zero word counts."""
    word_columns = pd.Index([name for name, support in model.supports_.items() if support == "words"])
    table = grid.reindex(columns=pd.Index(get_input_columns(model)).difference(word_columns, sort=False))
    zero_counts = pd.DataFrame.sparse.from_spmatrix(
        sparse.csr_array((len(grid), len(word_columns)), dtype=int), columns=word_columns
    )
    return pd.concat([table, zero_counts], axis=1)


def _summarise_logits(logits: Floats, masses: list[float]) -> Floats:
    """Return the mean probabilities and their interval bounds, with shape (row, class, statistic)."""
    draws = special.softmax(logits, axis=0)
    bounds = [bound for prob in masses for bound in compute_central_interval(draws, prob)]
    return np.stack([draws.mean(axis=-1), *bounds]).T


def _build_interpolation_matrix(column_axis: ColumnAxis) -> Floats:
    """Return (pixel, value) weights for linear interpolation, or nearest-neighbour on a discrete axis."""
    value_indices = np.arange(len(column_axis.coordinates))
    fractional_indices = np.interp(column_axis.create_grid(PIXEL_COUNT), column_axis.coordinates, value_indices)
    return np.maximum(
        1
        - np.abs(
            (fractional_indices.round() if column_axis.is_discrete else fractional_indices)[:, None] - value_indices
        ),
        0,
    )


def _compute_region_colours(probabilities: Floats) -> Floats:
    """Return (y, x, RGB) colours, from white at uniform probabilities to the class colour at probability 1."""
    colours = to_rgba_array([style.get_colour(class_index) for class_index in range(len(probabilities))])[
        probabilities.argmax(axis=0), :3
    ]
    uniform_probability = 1 / len(probabilities)
    tint = MAX_TINT * ((probabilities.max(axis=0) - uniform_probability) / (1 - uniform_probability)).clip(0, 1)
    return 1 - tint[..., None] * (1 - colours)


def _jitter_coordinates(column_axis: ColumnAxis, frame: pd.DataFrame) -> Floats:
    """Return the plot coordinates of a column, jittered on a discrete axis to reduce overplotting."""
    rng = np.random.default_rng(list(column_axis.column.encode()))
    return column_axis.get_coordinates(frame[column_axis.column]) + column_axis.is_discrete * rng.uniform(
        -0.3, 0.3, len(frame)
    )


def _draw_observations(ax: Axes, coordinates: list[Floats], labels: Ints, is_censored: Bools) -> None:
    marker_size = np.clip(8000 / (len(labels) + 1), 16, 70)
    has_coordinates = np.isfinite(coordinates).all(axis=0)  # a point mass has none
    for class_index in np.unique(labels[has_coordinates]):
        is_drawn = has_coordinates & (labels == class_index)
        x_values, y_values = (axis_coordinates[is_drawn] for axis_coordinates in coordinates)
        is_hollow, colour = is_censored[is_drawn], style.get_colour(class_index)
        style_kwargs: dict[str, Any] = {
            "facecolor": np.where(is_hollow, "white", colour),
            "edgecolor": np.where(is_hollow, colour, "white"),
            "linewidth": np.where(is_hollow, 0.8, 0.4),
        }
        ax.scatter(x_values, y_values, s=marker_size, marker=style.get_marker(class_index), zorder=3, **style_kwargs)


def _label_regions(ax: Axes, x_grid: Floats, y_grid: Floats, predicted_classes: Ints, classes: Labels) -> None:
    """Label each region at the point furthest from its boundary, largest first, skipping overlapping labels."""
    style_kwargs: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "zorder": 4,
        "fontsize": "small" if len(classes) > 5 else "large",
    }
    label_boxes: list[Bbox] = []
    for class_index in pd.Series(predicted_classes.ravel()).value_counts().index:
        boundary_distance = ndimage.distance_transform_edt(np.pad(predicted_classes == class_index, 1))[1:-1, 1:-1]
        y_index, x_index = divmod(int(boundary_distance.argmax()), PIXEL_COUNT)
        name = style.truncate_label(classes[class_index], 16)
        width = CHARACTER_PIXELS * style.compute_text_width(name)
        label_box = Bbox.from_bounds(x_index - width / 2, y_index, width, LINE_PIXELS)
        if boundary_distance.max() > LINE_PIXELS / 2 and not label_box.count_overlaps(label_boxes):
            label_boxes.append(label_box)
            ax.text(
                x_grid[x_index],
                y_grid[y_index],
                name,
                path_effects=style.TEXT_OUTLINE,
                **style_kwargs,
                **style.get_literal_text_kwargs(),
            )


def _create_legend_handles(
    classes: Labels, display_order: Ints, masses: list[float], has_censored: bool
) -> list[Artist]:
    style_kwargs: dict[str, Any] = {"facecolor": "none", "edgecolor": style.GREY, "linewidth": 0}
    hatch_handles = [
        Patch(hatch=2 * hatch, label=f"{description}: {format_mass(prob)}\nintervals overlap", **style_kwargs)
        for prob, hatch, description in zip(masses, accumulate(HATCHES), ("Uncertain", "Very uncertain"), strict=False)
    ]
    handles = style.create_class_handles(classes, display_order) if len(classes) <= MAX_LEGEND_CLASSES else []
    if has_censored:
        handles.append(
            Line2D([], [], color=style.GREY, marker="o", label="Censored\n(drawn at the limit)", **style.HOLLOW_MARKER)
        )
    return [*handles, *hatch_handles]
