"""The mapping from a column's values to a plot axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from bayesnb.data.parsing import find_indices
from bayesnb.data.times import format_time_of_day
from bayesnb.estimator import BayesianNB
from bayesnb.families.input_families import Circular, InputFamily, MultiSelect
from bayesnb.inspection.models import get_fit
from bayesnb.plots import style
from bayesnb.utils.arrays import Bools, Floats, divide_or_zero

CENTRAL_QUANTILES = (0.05, 0.95)  # per class; more extreme quantiles would follow the contamination component's tails
RANGE_EXTENSION = 0.4  # per side, as a fraction of the central range; about 3 sd from the mean of a Gaussian
DRAW_COUNT = 400  # sufficient to estimate the axis range
MARGIN = 0.02  # keeps the extreme observations inside the frame
MAX_DISCRETE_VALUES = 20  # maximum number of levels or integers drawn individually
LOG_AXIS_RATIO = 30  # a positive column gets a log axis if upper / lower exceeds this
MAX_TICK_CHARACTERS = 50  # approximate number of characters that fit along the x axis


@dataclass(frozen=True)
class ColumnAxis:
    """The values at which a column's density is evaluated, and their coordinates along an axis."""

    column: str
    values: Any  # (value,): numbers or levels
    coordinates: Floats  # (value,): axis coordinates
    is_categorical: bool = False  # the values are levels, drawn at 0, 1, 2, …
    is_discrete: bool = False
    point_masses: tuple[float, ...] = ()  # excluded from `values`
    is_log: bool = False
    label_suffix: str = ""
    input_family: InputFamily | None = None

    @classmethod
    def from_model(cls, model: BayesianNB, column: str, observed_values: Any, grid_size: int) -> ColumnAxis:
        """Create an axis of at most `grid_size` values that covers every class and `observed_values`."""
        support = model.supports_[column]
        if support == "levels":
            return cls._from_levels(model, column)
        point_masses = model.points_.get(column, ())
        lower, upper = _compute_axis_range(model, column, observed_values[~observed_values.isin(point_masses)])
        if isinstance(family := get_input_family(model, column), Circular):
            lower, upper = max(lower, family.start), min(upper, family.start + family.period)
        if support == "counts":
            values = np.unique(np.linspace(max(lower, 0), max(upper, 1), grid_size).round())
            if len(values) <= MAX_DISCRETE_VALUES:  # every bar is a probability, including point masses
                return cls(column, values, values, is_discrete=True)
            is_log = False
        else:
            is_log = support == "positive" and upper > LOG_AXIS_RATIO * lower
            values = np.geomspace(lower, upper, grid_size) if is_log else np.linspace(lower, upper, grid_size)
        values = np.setdiff1d(values, point_masses)
        is_in_support = model.column_density(column, values, DRAW_COUNT).any(["chain", "draw", "class"]).to_numpy()
        values = values[is_in_support.argmax() : len(values) - is_in_support[::-1].argmax()]  # trim to the support
        return cls(column, values, values, point_masses=point_masses, is_log=is_log, input_family=family)

    @classmethod
    def _from_levels(cls, model: BayesianNB, column: str) -> ColumnAxis:
        levels = model.column_grid(column).index.to_numpy()
        expected_counts = (
            model.class_count_ @ model.column_density(column, levels, DRAW_COUNT).mean(["chain", "draw"]).to_numpy()
        )
        top_levels = levels[np.sort(np.argsort(-expected_counts)[:MAX_DISCRETE_VALUES])]
        label_suffix = (
            f" ({len(top_levels)} most frequent of {len(levels):,} levels)" if len(top_levels) < len(levels) else ""
        )
        return cls(
            column,
            top_levels,
            np.arange(len(top_levels), dtype=float),
            is_categorical=True,
            is_discrete=True,
            label_suffix=label_suffix,
            input_family=get_input_family(model, column),
        )

    @property
    def label(self) -> str:
        return style.truncate_label(self.column, 40) + self.label_suffix

    @property
    def limits(self) -> tuple[float, float]:
        margin = 0.5 * self.is_discrete
        return self.coordinates[0] - margin, self.coordinates[-1] + margin

    def get_coordinates(self, observed_values: pd.Series) -> Floats:
        """Return the axis coordinates of values, with NaN for point masses and omitted levels."""
        if self.is_categorical:
            level_indices = find_indices(observed_values, self.values)
            return np.where(level_indices < 0, np.nan, level_indices)
        return observed_values.mask(observed_values.isin(self.point_masses)).to_numpy()

    def match_values(self, observed_values: pd.Series) -> Bools:
        """Return a (row, value) mask of the discrete value of each row, or of the options that it selects."""
        if not isinstance(self.input_family, MultiSelect):
            return self.get_coordinates(observed_values)[:, None] == self.coordinates
        matches = [np.isin(self.values, self.input_family.split_answer(answer)) for answer in observed_values]
        return np.array(matches, dtype=bool).reshape(-1, len(self.values))

    def create_grid(self, point_count: int) -> Floats:
        """Return coordinates between the limits that are evenly spaced on the axis's scale."""
        return np.geomspace(*self.limits, point_count) if self.is_log else np.linspace(*self.limits, point_count)

    def configure_axis(self, axis: Axis) -> None:
        """Set the scale, limits and ticks of a matplotlib axis."""
        axis_name = "x" if axis is axis.axes.xaxis else "y"
        axis.axes.set(**{f"{axis_name}scale": "log" if self.is_log else "linear", f"{axis_name}lim": self.limits})
        if self.is_discrete:
            tick_labels = [
                style.truncate_label(format_column_value(value, self.input_family, 10), 18) for value in self.values
            ]
            is_crowded = (
                axis_name == "x"
                and len(tick_labels) * max(map(style.compute_text_width, tick_labels)) > MAX_TICK_CHARACTERS
            )
            rotation_kwargs: dict[str, Any] = (
                {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            )
            axis.set_ticks(self.coordinates, tick_labels, **rotation_kwargs, **style.get_literal_text_kwargs())
        elif isinstance(self.input_family, Circular):
            steps = [1, 2, 3, 5, 6, 10] if self.input_family.name == "time_of_day" else [1, 3, 4.5, 9, 10]
            axis.set_major_locator(MaxNLocator(6, steps=steps))
            axis.set_major_formatter(lambda value, _: format_column_value(value, self.input_family))


def format_column_value(value: Any, family: InputFamily | None, digits: int = 6) -> str:
    """Format a level or a number. An unwrapped circular value is shown as a time, or as an angle below 360°."""
    if isinstance(value, str):
        return value
    if isinstance(family, Circular):
        return format_time_of_day(value) if family.name == "time_of_day" else f"{value % family.period:.{digits}g}°"
    return f"{value:.{digits}g}"


def get_input_family(model: BayesianNB, column: str) -> InputFamily | None:
    schema = get_fit(model).schema
    return schema.columns[schema.get_column_index(column)].input_family


def _compute_axis_range(model: BayesianNB, column: str, observed_values: Any) -> tuple[float, float]:
    """Compute the axis range from the class densities, excluding point masses, which may be far from other values."""
    widths = model.column_grid(column).drop(list(model.points_.get(column, ())))
    values = widths.index.to_numpy(dtype=float)
    mass = model.column_density(column, values, DRAW_COUNT).to_numpy() * widths.to_numpy()
    # Use the median over draws, because small samples give heavy tails in individual draws.
    cdf = np.median(divide_or_zero(mass.cumsum(axis=-1) - mass / 2, mass.sum(axis=-1, keepdims=True)), axis=(0, 1))
    central_ranges = np.array([np.interp(CENTRAL_QUANTILES, class_cdf, values) for class_cdf in cdf])  # (class, 2)
    if model.supports_[column] == "positive":
        lower, upper = np.exp(
            _compute_padded_range(
                np.append(_extend_range(np.log(central_ranges)), np.log(observed_values[observed_values > 0]))
            )
        )
    else:
        lower, upper = _compute_padded_range(np.append(_extend_range(central_ranges), observed_values))
    return float(lower), float(upper)


def _extend_range(central_ranges: Floats) -> Floats:
    return central_ranges + RANGE_EXTENSION * np.diff(central_ranges) * np.array([-1, 1])


def _compute_padded_range(values: Floats) -> Floats:
    return np.array([values.min(), values.max()]) + MARGIN * np.ptp(values) * np.array([-1, 1])
