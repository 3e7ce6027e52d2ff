"""A scorecard drawn as a nomogram."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from bayesnb.inspection.bins import MISSING_LABEL
from bayesnb.inspection.scorecard import Scorecard
from bayesnb.plots import style
from bayesnb.utils.exceptions import InputError

RISK_TICKS = np.array([0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
SCALE_HEIGHT = 0.62  # inches
SCALE_CHARACTERS = 105  # approximate number of label characters that span a scale
# As fractions of the distance between scales. The y axis is inverted, so a negative offset is above the line.
LABEL_OFFSETS, LABEL_GAP = (-0.1, 0.1, -0.3, 0.3), 0.03


def nomogram(scorecard: Scorecard, ax: Axes | None = None) -> Axes:
    """Plot a scorecard as a nomogram.

    Read each column's points off the top scale, add them, and read the risk below the total. A single number
    labels the range that starts there, and a hollow marker gives the points of a missing value.

    Parameters
    ----------
    scorecard : Scorecard
        The result of `inspection.build_scorecard`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The Axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, inspection, plots
    >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
    >>> ax = plots.nomogram(inspection.build_scorecard(BayesianNB(random_state=0).fit(X, y), X))
    >>> ax.get_title()
    'Nomogram for 1'
    >>> plt.close(ax.figure)
    """
    if not isinstance(scorecard, Scorecard):
        raise InputError(f"scorecard must be the result of build_scorecard; got a {type(scorecard).__name__}.")
    points, risks = scorecard.points, scorecard.risks
    if points.empty:
        raise InputError("The scorecard has no points to draw: no column changes the model's probability enough.")
    columns, max_points, max_total = points.groupby("column", sort=False), points["points"].max(), risks.index[-1]
    ax = style.prepare_axes(ax, 1.2 + SCALE_HEIGHT * (len(columns) + 3))
    ticks = np.arange(max_points + 1)
    _draw_scale(ax, 0, ticks / max_points, list(map(str, ticks)), style.DARK_GREY)
    ax.vlines(ticks / max_points, 0, len(columns) + 0.3, color=style.LIGHT_GREY, linewidth=0.6, zorder=0)
    for position, (_, entries) in enumerate(columns, 1):
        _draw_column(ax, position, entries, max_points)

    totals = np.array(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10]).tick_values(0, max_total))
    totals = totals[(totals >= 0) & (totals <= max_total)]
    ax.hlines(len(columns) + 1, 0, 1, color=style.DARK_GREY, linewidth=1.2)
    _draw_scale(ax, len(columns) + 1, totals / max_total, [f"{total:.0f}" for total in totals], style.DARK_GREY)
    log_odds = special.logit(risks.clip(1e-12, 1 - 1e-12))
    risk_ticks = RISK_TICKS[(risks.min() <= RISK_TICKS) & (risks.max() >= RISK_TICKS)]
    risk_ticks = risk_ticks if len(risk_ticks) > 1 else risks.to_numpy()[[0, -1]]
    coordinates = np.interp(special.logit(risk_ticks), log_odds, risks.index / max_total)
    _draw_scale(ax, len(columns) + 2, coordinates, [f"{risk:.0%}" for risk in risk_ticks], style.get_colour(1))

    name = style.truncate_label(scorecard.positive, 20)
    style.set_row_labels(
        ax, ["Points", *(style.truncate_label(column) for column, _ in columns), "Total points", "Risk"]
    )
    ax.set(xlim=(-0.08, 1.08), xticks=[])
    ax.spines["bottom"].set_visible(False)
    verdict = "" if scorecard.is_faithful else ": a poor substitute"
    caption = f"○ missing value. Mean error against the full model {scorecard.mean_absolute_error:.3f}{verdict}."
    style.set_labels(ax, f"Nomogram for {name}", caption)
    return ax


def _draw_column(ax: Axes, position: int, entries: pd.DataFrame, max_points: int) -> None:
    is_missing, colour = entries["value"] == MISSING_LABEL, style.get_colour(0)
    values, steps = entries.loc[~is_missing, "value"], np.diff(entries.loc[~is_missing, "points"])
    if (steps > 0).all() or (steps < 0).all():  # each range then ends where its neighbour on the scale begins
        values = values.str.replace(r"^(-?[\d.e+-]+) to <[\d.e+-]+$", r"\1", regex=True)
    labels = values.groupby(entries["points"]).agg(lambda texts: style.truncate_label(" | ".join(texts), 30))
    _draw_scale(ax, position, labels.index.to_numpy() / max_points, labels.tolist(), colour)
    coordinates = entries.loc[is_missing, "points"] / max_points
    ax.plot(coordinates, [position] * len(coordinates), marker="o", markersize=4, color=colour, **style.HOLLOW_MARKER)


def _draw_scale(ax: Axes, position: int, coordinates: Any, labels: Sequence[str], colour: str) -> None:
    """Draw a labelled line. Each label takes the first of LABEL_OFFSETS that has room, or else the least crowded."""
    ax.hlines(position, coordinates.min(), coordinates.max(), color=colour, linewidth=1.2)
    occupied_until = dict.fromkeys(LABEL_OFFSETS, -np.inf)
    for coordinate, label in zip(coordinates, labels, strict=True):
        half_width = (style.compute_text_width(label) + 1) / SCALE_CHARACTERS / 2
        overlaps = [max(end - coordinate + half_width, 0) for end in occupied_until.values()]
        offset = LABEL_OFFSETS[int(np.argmin(overlaps))]
        occupied_until[offset] = coordinate + half_width
        ax.vlines(coordinate, position, position + offset - np.copysign(LABEL_GAP, offset), color=colour, linewidth=1)
        text_kwargs: dict[str, Any] = {"ha": "center", "va": "bottom" if offset < 0 else "top", "fontsize": "x-small"}
        text_kwargs |= {"path_effects": style.TEXT_OUTLINE, **style.get_literal_text_kwargs()}
        ax.text(coordinate, position + offset, label, **text_kwargs)
