"""Styling common to all plots. Nothing here modifies matplotlib's global settings."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib import patheffects
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2DBase, ScaledTranslation, blended_transform_factory

from bayesnb.plots import fonts
from bayesnb.utils.arrays import Labels
from bayesnb.utils.exceptions import InputError

# Okabe and Ito's colour-blind safe palette, without yellow, which has too little contrast for lines.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
MARKERS = "os^DvPX<"  # 8 markers and 7 colours give 56 distinct combinations
DARK_GREY, GREY, LIGHT_GREY = "#222222", "#777777", "#E4E4E4"
TEXT_OUTLINE = [patheffects.withStroke(linewidth=2.5, foreground="white")]  # keeps text legible over lines and points
HOLLOW_MARKER: dict[str, Any] = {"markerfacecolor": "white", "linestyle": ""}  # for censored values
FIGURE_WIDTH, DEFAULT_HEIGHT = 7.5, 4.2  # inches
ROW_HEIGHT, PANEL_PADDING = 0.27, 0.55


def get_colour(class_index: int) -> str:
    return COLOURS[class_index % len(COLOURS)]


def get_marker(class_index: int) -> str:
    return MARKERS[class_index % len(MARKERS)]


def compute_height(row_count: int) -> float:
    """Return the figure height, in inches, for `row_count` labelled rows."""
    return 1.6 + ROW_HEIGHT * row_count


class AutoSizedFigure(Figure):
    """A figure that the plot functions may resize. User-created figures are never resized."""


def prepare_axes(ax: Axes | None, height: float = DEFAULT_HEIGHT) -> Axes:
    """Return `ax`, or a new Axes if it is None, with the top and right spines hidden."""
    if ax is None:
        import matplotlib.pyplot as plt  # selects a backend, which is unnecessary if the caller passes `ax`

        ax = plt.figure(FigureClass=AutoSizedFigure, layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    if isinstance(ax.figure, AutoSizedFigure):
        ax.figure.set_size_inches(FIGURE_WIDTH, height)
    if not fonts.get_fallback_fonts():
        fonts.register_new_fonts()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def add_side_panel(ax: Axes, width_inches: float) -> Axes:
    """Add narrow Axes to the right of `ax`, positioned in inches so that a layout engine reserves exact space."""
    from_right_edge = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, cast(Affine2DBase, ax.transAxes))
    transform = blended_transform_factory(from_right_edge, ax.transAxes)
    panel = ax.inset_axes((PANEL_PADDING, 0, width_inches, 1), transform=transform)
    panel.spines[["top", "right"]].set_visible(False)
    return panel


def get_literal_text_kwargs() -> dict[str, Any]:
    """Return text properties that disable mathtext and add a fallback font for Chinese characters."""
    return {
        "fontfamily": [*mpl.rcParams["font.family"], *fonts.get_fallback_fonts()],
        "parse_math": False,
        "usetex": False,
    }


def truncate_label(name: object, max_width: int = 26) -> str:
    """Format a name as a single line of at most `max_width` character widths.

    The middle is elided, because names often differ only in their suffix.

    >>> truncate_label("concentration_in_serum_12", 12)
    'concent…m_12'
    """
    text = " ".join(str(name).split())
    if compute_text_width(text) <= max_width:
        return text
    head_length = sum(width <= max_width - 1 - max_width // 3 for width in accumulate(map(compute_text_width, text)))
    tail_length = sum(width <= max_width // 3 for width in accumulate(map(compute_text_width, reversed(text))))
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"


def compute_text_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def set_labels(ax: Axes, title: str, x_label: str, y_label: str = "") -> None:
    ax.set_title(title, fontsize="medium", **get_literal_text_kwargs())
    ax.set_xlabel(x_label, **get_literal_text_kwargs())
    ax.set_ylabel(y_label, **get_literal_text_kwargs())


def set_row_labels(ax: Axes, names: Sequence[str]) -> None:
    """Label the rows at y = 0, 1, 2, … from top to bottom."""
    ax.set_yticks(np.arange(len(names)), names, **get_literal_text_kwargs())
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color=LIGHT_GREY)


def create_class_handles(classes: Labels, class_indices: Iterable[int]) -> list[Artist]:
    """Return a legend entry for each of `class_indices`, in that order."""
    return [
        Line2D(
            [], [], color=get_colour(index), marker=get_marker(index), ls="", label=truncate_label(classes[index], 20)
        )
        for index in class_indices
    ]


def add_legend(ax: Axes, handles: Sequence[Artist]) -> None:
    """Add a legend to the right of the Axes. Explicit handles preserve labels that start with an underscore."""
    legend = ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set(**get_literal_text_kwargs())
