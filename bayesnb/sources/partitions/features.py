"""The features on which the trees split, and their quantile bins."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesnb.data.hashing import hash_rows_exactly, hash_rows_float32
from bayesnb.data.rows import Rows
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.covariance.point_masses import PointMassValues
from bayesnb.utils.arrays import Bools, Floats, Ints

MAX_INDICATORS = 32  # per categorical column; its rarer levels are never separated from each other
MAX_BINS = 128
MIN_VALUES_PER_BIN = 2  # so that the thresholds don't determine the training values


@dataclass(frozen=True)
class SplitFeatures:
    """Each ordered or binary column, and an indicator for each common level of the other columns."""

    columns: Ints  # (feature,): indices of the encoded columns, in order of their names
    levels: Floats  # (feature,): the code of the indicated level, or NaN if the feature is the column's value
    parent_indices: Ints  # (feature,): indices in `Schema.columns`
    point_masses: PointMassValues | None

    @classmethod
    def from_rows(cls, schema: Schema, rows: Rows) -> SplitFeatures:
        """Select the features. They depend on neither the order of the columns nor duplicate rows."""
        values, encoded_columns = rows.values[rows.find_unique()[0]], schema.encoded_columns
        features: list[tuple[int, float]] = []
        for index in sorted(range(len(encoded_columns)), key=lambda index: encoded_columns[index].name):
            if encoded_columns[index].is_ordered or len(encoded_columns[index].levels) <= 2:
                features.append((index, np.nan))
                continue
            codes = values[~np.isnan(values[:, index]), index].astype(int)
            counts = np.bincount(codes, minlength=len(encoded_columns[index].levels))
            features += [(index, float(code)) for code in np.argsort(-counts, kind="stable")[:MAX_INDICATORS]]
        columns, levels = map(np.array, zip(*features, strict=True))
        return cls(columns, levels, schema.parent_indices[columns], PointMassValues.from_rows(schema, rows))

    def compute_values(self, rows: Rows) -> Floats:
        """Compute the (row, feature) values. A point mass has its own value, and a censored value has its limit."""
        values = (self.point_masses.fill_rows(rows) if self.point_masses else rows).values
        features, is_indicator = values.take(self.columns, axis=1), ~np.isnan(self.levels)
        codes = features[:, is_indicator]
        features[:, is_indicator] = np.where(np.isnan(codes), np.nan, codes == self.levels[is_indicator])
        return features

    def has_several_columns(self, values: Floats) -> Bools:
        """Return a (row,) mask of the rows of (row, feature) `values` in which at least two columns are observed."""
        is_observed = ~np.isnan(values)
        first_columns = self.parent_indices[is_observed.argmax(axis=1)]
        return np.any(is_observed & (self.parent_indices != first_columns[:, None]), axis=1)


@dataclass(frozen=True)
class RankedRows:
    """The distinct rows of a feature matrix, with their ranks. Invariant to row order, duplicates and units."""

    values: Floats  # (distinct row, feature)
    quantiles: Floats  # (distinct row, feature): mid-ranks in (0, 1), and NaN if missing
    inverse_indices: Ints  # (row,): the index of each original row among the distinct rows

    @classmethod
    def from_features(cls, features: Floats) -> RankedRows:
        _, first_indices, inverse_indices = np.unique(
            hash_rows_exactly(features), return_index=True, return_inverse=True
        )
        values = features[first_indices]
        ranks = pd.DataFrame(values).rank().to_numpy()
        return cls(values, (ranks - 0.5) / np.maximum(np.sum(~np.isnan(values), axis=0), 1), inverse_indices)

    def compute_hashes(self) -> Ints:
        """Return (row,) hashes of the ranks."""
        return hash_rows_float32(self.quantiles)[self.inverse_indices]

    def compute_bins(self) -> Floats:
        """Compute the (distinct row, feature) indices of the equal-frequency bins, with NaN if missing."""
        observed_counts = np.sum(~np.isnan(self.values), axis=0)
        return np.floor(self.quantiles * np.clip(observed_counts // MIN_VALUES_PER_BIN, 2, MAX_BINS))

    def convert_thresholds(self, features: Ints, bin_thresholds: Floats) -> Floats:
        """Convert (split,) thresholds on the bins of `features` to the midpoints between two bins' values."""
        used_features, positions = np.unique(features, return_inverse=True)
        sorted_values = np.sort(self.values[:, used_features].T)
        sorted_bins = np.nan_to_num(np.sort(self.compute_bins()[:, used_features].T), nan=MAX_BINS)
        # The offsets make the bins of all features one sorted array.
        offsets = (MAX_BINS + 1) * np.arange(len(used_features))
        above = np.searchsorted((sorted_bins + offsets[:, None]).ravel(), bin_thresholds + offsets[positions], "right")
        return sorted_values.ravel()[above - 1] / 2 + sorted_values.ravel()[above] / 2
