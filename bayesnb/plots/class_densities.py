"""Class-conditional densities of a column, with the observed data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesnb.data.numbers import ABOVE, BELOW
from bayesnb.estimator import BayesianNB
from bayesnb.fitting.settings import validate_probability
from bayesnb.inspection.models import get_fit
from bayesnb.plots import style
from bayesnb.plots.column_axis import ColumnAxis
from bayesnb.plots.inputs import read_observations, select_largest_classes
from bayesnb.utils.arrays import Bools, Floats, Ints, compute_central_interval
from bayesnb.utils.exceptions import format_mass

GRID_SIZE = 200
MAX_OVERLAID_CLASSES = 5  # with more classes, draw a ridgeline plot
MAX_CLASSES = 40
POINT_MASS_WIDTH = 0.55  # inches per point mass
RUG_SPACING = 0.045  # as a fraction of the maximum density
CENSORING_MARKERS = {BELOW: ("<", "below"), ABOVE: (">", "above")}  # censoring direction: (marker, legend text)


@dataclass(frozen=True)
class ClassLayout:
    """The vertical position and scale of a class in the plot."""

    class_index: int
    offset: float
    height_scale: float  # height per unit of density
    overlay_index: int  # among the classes with the same offset
    overlay_count: int

    def compute_height(self, density: Floats) -> Floats:
        return self.offset + self.height_scale * density


def density(
    model: BayesianNB, column: str, X: Any = None, y: Any = None, ax: Axes | None = None, *, prob: float = 0.9
) -> Axes:
    """Plot the posterior mean density of a column in each class, with a pointwise credible band.

    Categorical and ordinal columns, and counts with a small range, are drawn as bars of probability. Point masses, as
    in zero inflation, are drawn in a side panel.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    column : str
        Name of the column.
    X : array-like or DataFrame of shape (n_samples, n_features), optional
        Observations to overlay. Defaults to the training rows, if the model stores them.
    y : array-like of shape (n_samples,), optional
        Class labels of `X`. Required if `X` is given.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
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
    >>> ax = plots.density(model, "x0")
    >>> ax.get_title()
    'Distribution of x0 by class'
    >>> plt.close(ax.figure)
    """
    display_order, prob = get_fit(model).display_order, validate_probability("prob", prob)
    frame, direction_frame, labels = read_observations(model, [column], X, y)
    column_axis = ColumnAxis.from_model(model, column, frame[column], GRID_SIZE)
    class_indices = select_largest_classes(model.class_count_, display_order, MAX_CLASSES)
    densities = _summarise_densities(model, column_axis, class_indices, prob)

    is_overlaid = len(class_indices) <= MAX_OVERLAID_CLASSES
    ax = style.prepare_axes(
        ax, style.DEFAULT_HEIGHT if is_overlaid else max(style.DEFAULT_HEIGHT, style.compute_height(len(class_indices)))
    )
    column_axis.configure_axis(ax.xaxis)
    max_density, values = float(densities.max()), column_axis.get_coordinates(frame[column])
    directions = direction_frame[column].to_numpy()
    for layout, class_densities in zip(_create_layouts(class_indices, max_density), densities, strict=True):
        in_class = labels == layout.class_index
        if column_axis.is_discrete:  # a censored value counts in the denominator, but in no bar
            matches = column_axis.match_values(frame[column])
            _draw_bars(ax, column_axis, layout, class_densities, (matches & (directions == 0)[:, None])[in_class])
        else:
            _draw_curve(ax, column_axis, layout, class_densities)
            _draw_rug(ax, layout, values[in_class], directions[in_class], max_density * (1 if is_overlaid else 2.5))

    quantity = "Probability" if column_axis.is_discrete or model.supports_[column] == "counts" else "Density"
    quantity += " per log10 unit" if column_axis.is_log else ""
    if is_overlaid:
        ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= ax.get_ylim()[1]])
    else:
        style.set_row_labels(ax, [style.truncate_label(label) for label in model.classes_[class_indices]])
    class_description = (
        "by class" if len(class_indices) == len(model.classes_) else f"in the {len(class_indices)} largest classes"
    )
    style.set_labels(
        ax,
        f"Distribution of {style.truncate_label(column, 40)} {class_description}",
        column_axis.label,
        quantity if is_overlaid else "",
    )
    handles = [
        *(style.create_class_handles(model.classes_, class_indices) if is_overlaid else []),
        *_create_legend_handles(column_axis, directions, prob),
    ]
    style.add_legend(
        _draw_point_masses(ax, model, column_axis, class_indices, frame[column], labels, prob)
        if column_axis.point_masses
        else ax,
        handles,
    )
    return ax


def _summarise_densities(model: BayesianNB, column_axis: ColumnAxis, class_indices: Ints, prob: float) -> Floats:
    """Return the posterior mean, lower bound and upper bound of the density, with shape (class, 3, value)."""
    draws = (
        model.column_density(column_axis.column, column_axis.values)[:, :, class_indices]
        .stack(sample=["chain", "draw"])
        .to_numpy()
    )
    if column_axis.is_log:  # density of log10(x), so that area is proportional to probability on the log axis
        draws = draws * np.log(10) * column_axis.coordinates[:, None]
    return np.stack([draws.mean(axis=-1), *compute_central_interval(draws, prob)], axis=1)


def _create_layouts(class_indices: Ints, max_density: float) -> list[ClassLayout]:
    if len(class_indices) <= MAX_OVERLAID_CLASSES:
        return [
            ClassLayout(class_index, 0, 1, position, len(class_indices))
            for position, class_index in enumerate(class_indices)
        ]
    # The y axis of a ridgeline plot is inverted, so height_scale is negative.
    return [
        ClassLayout(class_index, position + 0.35, -0.85 / max_density, 0, 1)
        for position, class_index in enumerate(class_indices)
    ]


def _draw_point_masses(
    ax: Axes,
    model: BayesianNB,
    density_axis: ColumnAxis,
    class_indices: Ints,
    values: pd.Series,
    labels: Ints,
    prob: float,
) -> Axes:
    """Draw the point masses in a side panel, because probabilities and densities need separate y axes."""
    point_mass_count = len(density_axis.point_masses)
    column_axis = ColumnAxis(
        density_axis.column,
        np.array(density_axis.point_masses),
        np.arange(point_mass_count, dtype=float),
        is_categorical=True,
        is_discrete=True,
        input_family=density_axis.input_family,
    )
    panel = style.add_side_panel(ax, POINT_MASS_WIDTH * min(point_mass_count, 4))
    column_axis.configure_axis(panel.xaxis)
    matches = column_axis.match_values(values)
    for layout, probabilities in zip(
        _create_layouts(class_indices, 1), _summarise_densities(model, column_axis, class_indices, prob), strict=True
    ):
        _draw_bars(panel, column_axis, layout, probabilities, matches[labels == layout.class_index])
    if len(class_indices) <= MAX_OVERLAID_CLASSES:
        # Align y = 0 in the two Axes.
        lower, upper = ax.get_ylim()
        panel.set(ylim=(lower / upper, 1), yticks=[0, 0.5, 1])
    else:
        panel.set(ylim=ax.get_ylim(), yticks=[])
    style.set_labels(panel, "Probability", "Point mass")
    return panel


def _draw_curve(ax: Axes, column_axis: ColumnAxis, layout: ClassLayout, densities: Floats) -> None:
    mean, lower, upper = layout.compute_height(densities)
    colour = style.get_colour(layout.class_index)
    ax.fill_between(column_axis.coordinates, lower, upper, color=colour, alpha=0.2, linewidth=0)
    # A marker at the mode identifies the class without relying on colour.
    mode_indices = [int(densities[0].argmax())] if layout.overlay_count > 1 else []
    ax.plot(
        column_axis.coordinates, mean, color=colour, marker=style.get_marker(layout.class_index), markevery=mode_indices
    )


def _draw_rug(ax: Axes, layout: ClassLayout, values: Floats, directions: Ints, max_density: float) -> None:
    """Draw a tick per uncensored value, and an arrow with a count at the censoring limits."""
    colour = style.get_colour(layout.class_index)
    height = layout.compute_height(np.array(-RUG_SPACING * max_density * (1 + layout.overlay_index)))
    uncensored = values[directions == 0]
    style_kwargs: dict[str, Any] = {
        "alpha": np.clip(30 / (len(values) + 1), 0.35, 1),
        "markersize": 8 if layout.overlay_count > 1 else 4,
    }
    ax.plot(uncensored, np.full(len(uncensored), height), "|", color=colour, markeredgewidth=1.3, **style_kwargs)
    for direction, (marker, _) in CENSORING_MARKERS.items():
        if len(limits := np.unique(values[directions == direction])):
            ax.plot(limits, np.full(len(limits), height), color=colour, marker=marker, **style.HOLLOW_MARKER)
            outermost, align = (limits[0], "right") if direction == BELOW else (limits[-1], "left")
            text_kwargs: dict[str, Any] = {"ha": align, "va": "center", "color": colour, "fontsize": "x-small"}
            count_label = f"{np.sum(directions == direction):,} of {len(directions):,}"
            ax.annotate(
                count_label, (outermost, float(height)), (7 * direction, 0), textcoords="offset points", **text_kwargs
            )


def _draw_bars(ax: Axes, column_axis: ColumnAxis, layout: ClassLayout, probabilities: Floats, matches: Bools) -> None:
    mean, lower, upper = probabilities
    colour, width = style.get_colour(layout.class_index), 0.8 / layout.overlay_count
    coordinates = column_axis.coordinates + width * (layout.overlay_index - (layout.overlay_count - 1) / 2)
    ax.bar(coordinates, layout.height_scale * mean, 0.9 * width, layout.offset, color=colour, alpha=0.55)
    ax.vlines(coordinates, layout.compute_height(lower), layout.compute_height(upper), color=colour)
    counts = matches.sum(axis=0)
    is_observed = counts > 0
    ax.plot(
        coordinates[is_observed],
        layout.compute_height(counts[is_observed] / len(matches)),
        "x",
        color=style.DARK_GREY,
        markersize=5,
        clip_on=False,
    )


def _create_legend_handles(column_axis: ColumnAxis, directions: Ints, prob: float) -> list[Artist]:
    interval_label = f"{format_mass(prob)} credible interval"
    if column_axis.is_discrete:
        mean, band = Patch(color=style.GREY, alpha=0.55, linewidth=0), Line2D([], [], color=style.GREY)
        data_handle = Line2D(
            [], [], color=style.DARK_GREY, marker="x", markersize=5, linestyle="", label="Observed proportion"
        )
        handles: list[Artist] = [mean, band]
    else:
        data_handle = Line2D([], [], color=style.GREY, marker="|", linestyle="", label="Observation")
        handles = [Line2D([], [], color=style.GREY), Patch(color=style.GREY, alpha=0.2, linewidth=0)]
    for handle, label in zip(handles, ("Posterior mean", interval_label), strict=True):
        handle.set_label(label)
    if len(directions):
        handles.append(data_handle)
    for direction, (marker, direction_name) in CENSORING_MARKERS.items():
        if not column_axis.is_discrete and (directions == direction).any():
            handles.append(
                Line2D(
                    [],
                    [],
                    color=style.GREY,
                    marker=marker,
                    label=f"Censored {direction_name} limit",
                    **style.HOLLOW_MARKER,
                )
            )
    return handles
