"""Pool the evidence of a group's rows about the label that they share.

If the evidence e of n rows has intraclass correlation ρ within a class, its mean has the variance of a mean of
n / (1 + (n − 1) ρ) independent rows. The group's evidence is therefore

    Σ_i e_i / (1 + (n − 1) ρ)

which is the sum for independent rows, and the mean for duplicates. It is the exact log likelihood ratio for Gaussian
classes with a shared covariance, of which the fraction ρ is between subjects.
"""

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesnb.utils.arrays import Floats, Ints
from bayesnb.weighting.intraclass_correlation import compute_design_effect, fit_intraclass_correlation


def pool_group_evidence(evidence: Floats, group_ids: Ints, correlation: Floats) -> Floats:
    """Return the (class, group, draw) evidence of the groups, in ascending order of id.

    `evidence` is the (class, row, draw) weighted evidence without ln π, and `correlation` is the (draw,) ρ.
    """
    _, positions, group_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    membership = sparse.csr_array((np.ones(len(positions)), (positions, np.arange(len(positions)))))
    sums = np.stack([membership @ class_evidence for class_evidence in evidence])
    return sums / compute_design_effect(group_sizes[:, None], correlation)


def draw_evidence_correlation(
    evidence: Floats, labels: Ints, group_ids: Ints | None, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Draw the (draw,) ρ, given the weighted (class, row) leave-one-group-out evidence of the training rows.

    If no group has two rows of the same class, ρ is not identified, and is set to 1. A group then gets the mean of its
    rows' evidence, which has a lower variance than a single row's and is never stronger than that of its strongest row.
    """
    if group_ids is None or not pd.MultiIndex.from_arrays([group_ids, labels]).has_duplicates:
        return np.ones(draw_count)
    contrasts = (evidence - evidence.mean(axis=0)).T
    if len(evidence) == 2:
        contrasts = contrasts[:, :1]  # the second contrast is the negative of the first
    # Evidence is heavy-tailed, so a single outlier would mask the correlation. Normal scores are robust to that.
    ranks = pd.DataFrame(contrasts).groupby(labels).rank().to_numpy()
    normal_scores = special.ndtri(ranks / (np.bincount(labels)[labels, None] + 1))
    draws = fit_intraclass_correlation(
        normal_scores, np.zeros(normal_scores.shape[1], dtype=bool), labels, group_ids
    ).draw_correlations(draw_count, rng)
    return draws[rng.integers(len(draws), size=draw_count), np.arange(draw_count)]  # an equal mixture over the classes
