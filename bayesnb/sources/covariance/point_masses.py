"""Point masses as features of a covariance.

A dose of 0 is the lowest dose. Read as missing, it would be imputed from the positive doses, and lose that order.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats, Ints

MAX_DISTANCE = 2.5  # in sds from the mean of the continuous values
# Added to the variance of an indicator, whose own is about 1. This shrinks the step between a point mass and its
# neighbours, which would otherwise absorb any curvature of the transform.
INDICATOR_VARIANCE = 3.0


@dataclass(frozen=True)
class PointMassValues:
    """The number that represents each point mass in its column. All arrays are (point mass,)."""

    column_indices: Ints
    indicator_indices: Ints
    codes: Ints  # the indicator's level
    values: Floats
    sides: Floats  # -1 or 1 if the point mass was clipped from below or above, and otherwise 0

    @classmethod
    def from_rows(cls, schema: Schema, rows: Rows) -> PointMassValues | None:
        """Clip each point mass to the range of the continuous values, as 0 has no logarithm. None if there is none."""
        entries = [
            (masses.column_index, indicator_index, code, value)
            for indicator_index, masses in enumerate(schema.point_masses, len(schema.columns))
            for code, value in enumerate(masses.values)
        ]
        if not entries:
            return None
        column_indices, indicator_indices, codes, values = map(np.array, zip(*entries, strict=True))
        transformed = schema.transforms.transform(rows.values[:, : len(schema.columns)])
        mean, sd = Moments.from_values(transformed, 0 * rows.labels, rows.weights, 1).compute_overall_moments()
        low, high = schema.transforms.inverse_transform(mean + MAX_DISTANCE * np.array([-sd, sd]))[:, column_indices]
        clipped = values.clip(low, high)
        return cls(column_indices, indicator_indices, codes, clipped, np.sign(values - clipped))

    def fill_rows(self, rows: Rows) -> Rows:
        """Return `rows` with each point mass's number in place of its missing value."""
        row_indices, entries = np.nonzero(rows.values[:, self.indicator_indices] == self.codes)
        values = rows.values.copy()
        for entry in np.flatnonzero(self.sides):  # the values between a point mass and its number must not pass it
            clip = np.maximum if self.sides[entry] < 0 else np.minimum
            values[:, self.column_indices[entry]] = clip(values[:, self.column_indices[entry]], self.values[entry])
        values[row_indices, self.column_indices[entries]] = self.values[entries]
        return replace(rows, values=values)
