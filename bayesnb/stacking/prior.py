"""The prior of the stacking weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesnb.sources.base import Source
from bayesnb.utils.arrays import Floats

# The sd of ln w: for a model's only source, for one of several sources fitted alone, and for sources fitted jointly.
ONLY_SOURCE_SD, SINGLE_SOURCE_SD, JOINT_SD = 0.8, 0.7, 1.0
# A model's only source's ln w decreases by this × ln(observed_count), because redundancy grows with the number
# of values.
ONLY_SOURCE_REDUNDANCY = 0.25
# ln w decreases by this × ln(1 + observed_count / sample size), because more of the evidence is then estimation noise.
DIMENSION_PENALTY = 0.45
# It also decreases by this × class_count / sample size, because small classes have optimistic leave-one-out evidence.
SMALL_CLASS_PENALTY = 0.8


@dataclass(frozen=True)
class WeightPrior:
    """Independent normal priors on each source's ln w."""

    sources: tuple[Source, ...]
    observed_count: float  # values per row, in the rows to which the weights apply
    effective_sample_size: float  # of the training rows
    class_count: int
    prior_scale: float = 1.0

    def compute_parameters(self, source_indices: Sequence[int] | None = None) -> tuple[Floats, Floats]:
        """Compute the means and sds of ln w when the sources at `source_indices` (default: all) are fitted jointly."""
        subset = self.sources if source_indices is None else [self.sources[index] for index in source_indices]
        means, sds = zip(*(self._compute_source_parameters(source, subset) for source in subset), strict=True)
        return np.array(means), np.array(sds) * self.prior_scale

    def _compute_source_parameters(self, source: Source, subset: Sequence[Source]) -> tuple[float, float]:
        log_observed_count = np.log(max(self.observed_count, 1))
        if not source.is_tabular:
            return 0.0, ONLY_SOURCE_SD
        if _count_tabular(self.sources) == 1:
            return -ONLY_SOURCE_REDUNDANCY * log_observed_count, ONLY_SOURCE_SD
        sample_size = max(self.effective_sample_size, self.class_count)
        mean = (
            -DIMENSION_PENALTY * np.log1p(self.observed_count / sample_size)
            - SMALL_CLASS_PENALTY * self.class_count / sample_size
        )
        terms = source.get_weight_prior(self.effective_sample_size)
        mean += terms.offset - terms.redundancy * log_observed_count
        return (mean, SINGLE_SOURCE_SD) if _count_tabular(subset) == 1 else (mean + terms.joint_offset, JOINT_SD)


def _count_tabular(sources: Sequence[Source]) -> int:
    return sum(source.is_tabular for source in sources)
