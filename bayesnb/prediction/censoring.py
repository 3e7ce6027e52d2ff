"""Censored values whose limit is too loose to impute, such as `<2` where the training rows had `<0.5`.

No number represents such a value, so the sources that need one treat it as missing. Its tail probability under the
naive source is added to their stacked evidence instead.
"""

from dataclasses import dataclass

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.families.protocols import SupportsClassCovariance
from bayesnb.prediction.posterior import Posterior
from bayesnb.sources.base import Evidence
from bayesnb.utils.arrays import Floats, Ints


@dataclass(frozen=True)
class LooseLimits:
    """A set of rows, split into their loosely censored values and the remainder."""

    censored_rows: Rows
    remaining_rows: Rows
    weights: Floats  # (row,): 1 / √(number of such values), since they may repeat each other

    @classmethod
    def from_rows(cls, posterior: Posterior, rows: Rows) -> LooseLimits | None:
        """Split `rows`. Return None if no limit is loose, or if every active source has tail probabilities."""
        if rows.censoring_directions is None or not any(
            source.models_dependence for source in posterior.active_sources
        ):
            return None
        is_loose = np.zeros(rows.values.shape, dtype=bool)
        for block in (block_posterior.block for block_posterior in posterior.naive.block_posteriors):
            if isinstance(block, SupportsClassCovariance):
                features = block.compute_features(rows.select_columns(block.column_indices))
                is_loose[:, block.column_indices] = np.isnan(features)
        is_loose &= rows.censoring_directions != 0
        if not is_loose.any():
            return None
        remaining_rows = rows.mask_values(~is_loose[:, posterior.schema.parent_indices])
        return cls(rows.mask_values(is_loose), remaining_rows, np.maximum(is_loose.sum(axis=1), 1) ** -0.5)

    def compute_evidence(self, posterior: Posterior) -> Evidence:
        """Compute the weighted log tail probabilities."""
        evidence, weights = posterior.naive.compute_evidence(self.censored_rows), self.weights.astype(np.float32)

        def compute_cycle(row_indices: Ints, draw_count: int) -> Floats:
            return evidence.compute_cycle(row_indices, draw_count) * weights[row_indices, None]

        return Evidence(evidence.centre * weights, compute_cycle)

    def compute_contributions(self, posterior: Posterior, draw_count: int) -> Floats:
        """Split `compute_evidence` into (class, row, column, draw)."""
        contributions = posterior.naive.compute_contributions(self.censored_rows, draw_count)
        positions = posterior.naive.column_indices.argsort()[: len(posterior.schema.columns)]
        return contributions[:, :, positions] * self.weights[:, None, None]
