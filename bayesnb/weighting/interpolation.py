"""Detection of synthetic rows that lie on the segment between two rows of their class, as SMOTE generates them."""

from functools import partial

import numpy as np

from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.parallel import map_chunks

MIN_COLUMNS, MAX_COLUMNS = 3, 6  # in fewer dimensions, rounded rows are collinear by chance
PROBE_COUNT = 12  # rows of a class that are tested before the rest
MIN_FRACTION = 0.1  # of a class
COSINE_TOLERANCE = 1e-10  # allows for single precision


def find_interpolated_rows(values: Floats, labels: Ints) -> Bools:
    """Return a (row,) mask of the unique rows in `values` that are convex combinations of two others in their class."""
    is_interpolated = np.zeros(len(labels), dtype=bool)
    tested_labels = np.flatnonzero(np.bincount(labels) >= PROBE_COUNT)
    for label in tested_labels:
        class_values = values[labels == label]
        is_continuous = (np.diff(np.sort(class_values, axis=0), axis=0) > 0).mean(axis=0) > 0.5
        points = class_values[:, is_continuous & ~np.isnan(class_values).any(axis=0)][:, :MAX_COLUMNS]
        if points.shape[1] < MIN_COLUMNS:
            continue
        points = points / np.ptp(points, axis=0)
        if _lies_between(points, slice(None, None, len(points) // PROBE_COUNT)).any():
            is_between = map_chunks(partial(_lies_between, points), len(points), points.size)
            is_interpolated[labels == label] = is_between * (is_between.mean() > MIN_FRACTION)
    # Oversampling leaves the largest class as it is. Lines in every class come from relations between the columns.
    is_original = np.bincount(labels, is_interpolated)[tested_labels] == 0
    return is_interpolated * is_original.any()


def _lies_between(points: Floats, probes: slice) -> Bools:
    """Return a (probe,) mask of the probes from which two other points lie in opposite directions."""
    offsets = points - points[probes, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        directions = offsets / np.linalg.norm(offsets, axis=-1, keepdims=True)
    directions[np.count_nonzero(offsets, axis=-1) < MIN_COLUMNS] = np.nan  # as along a point mass
    # Opposite directions have the same absolute projection, so they are adjacent after sorting.
    order = np.abs(directions @ np.sqrt(np.arange(2, 2 + points.shape[1]))).argsort(axis=1)
    directions = np.take_along_axis(directions, order[..., None], axis=1)
    return (np.vecdot(directions[:, 1:], directions[:, :-1]) < COSINE_TOLERANCE - 1).any(axis=1)
