"""Plot of a learning curve."""

from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bayesnb.plots import style
from bayesnb.utils.exceptions import InputError, format_mass


def learning_curve(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the cross-validated and extrapolated log loss against the training set size.

    Parameters
    ----------
    curve : DataFrame
        The result of `bayesnb.learning_curve`, whose `prob` sets the mass of the band.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The Axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pandas as pd
    >>> from bayesnb import plots
    >>> curve = pd.DataFrame(
    ...     {"log_loss": [0.6, 0.5, 0.4], "lower": 0.3, "upper": 0.7, "measured": [True, True, False]},
    ...     index=[20, 40, 200],
    ... )
    >>> ax = plots.learning_curve(curve)
    >>> ax.get_title()
    'Learning curve'
    >>> plt.close(ax.figure)
    """
    if not (isinstance(curve, pd.DataFrame) and {"log_loss", "lower", "upper", "measured"} <= set(curve)):
        raise InputError("curve must be the DataFrame returned by bayesnb.learning_curve(model, X, y).")
    ax, prob = style.prepare_axes(ax), curve.attrs.get("prob", 0.9)
    measured = curve[curve["measured"]]
    forecast = curve.iloc[len(measured) - 1 :]  # starts from the last measured size, so that the lines join
    style_kwargs: dict[str, Any] = {"color": style.get_colour(0)}
    handles: list[Artist] = [
        *ax.plot(measured.index, measured["log_loss"], "o-", label="Cross-validated", **style_kwargs),
        *ax.plot(forecast.index, forecast["log_loss"], "--", label="Extrapolated", **style_kwargs),
        Patch(alpha=0.2, linewidth=0, label=f"{format_mass(prob)} interval", **style_kwargs),
    ]
    ax.fill_between(curve.index, curve["lower"], curve["upper"], alpha=0.2, linewidth=0, **style_kwargs)
    ax.set(xlim=(0, None), ylim=(0, None))
    ax.grid(axis="y", color=style.LIGHT_GREY)
    style.set_labels(ax, "Learning curve", "Training set size", "Held-out log loss (lower is better)")
    style.add_legend(ax, handles)
    return ax
