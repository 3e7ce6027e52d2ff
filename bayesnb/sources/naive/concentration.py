"""The concentrations of a block's Pólya trees, partially pooled across its columns and computed on a grid.

    m ~ Normal(0.5, 1.5)        ln c_j ~ Normal(m, 1.75)

If nearly every column follows its family, m is large, and hundreds of uninformative columns add no sampling noise.
"""

import numpy as np
from scipy import special

from bayesnb.utils.arrays import Floats

LOG_MEAN_PRIOR = (0.5, 1.5)  # the mean and sd of m
LOG_SD = 1.75
# The mean and sd of one ln c, with m integrated out.
CONCENTRATION_PRIOR = (LOG_MEAN_PRIOR[0], float(np.hypot(LOG_MEAN_PRIOR[1], LOG_SD)))
LOG_CONCENTRATION_GRID = np.linspace(-3, 7, 11)  # each end also represents the values beyond it
LOG_MEAN_GRID = np.linspace(-5, 15, 81)


def compute_concentration_posterior(log_likelihood: Floats) -> Floats:
    """Compute each column's posterior over LOG_CONCENTRATION_GRID, from its (column, grid) `log_likelihood`.

    p(c_j | data) = Σ_m p(m | data) p(c_j | m) L_j(c_j) / p(data_j | m)
    """
    edges = (LOG_CONCENTRATION_GRID[1:] + LOG_CONCENTRATION_GRID[:-1]) / 2
    cdf = special.ndtr((edges - LOG_MEAN_GRID[:, None]) / LOG_SD)
    conditional_prior = np.diff(cdf, prepend=0, append=1) + 1e-100  # (m, grid)
    likelihood = special.softmax(log_likelihood, axis=1)
    marginals = likelihood @ conditional_prior.T  # (column, m)
    log_prior = -0.5 * ((LOG_MEAN_GRID - LOG_MEAN_PRIOR[0]) / LOG_MEAN_PRIOR[1]) ** 2
    mean_posterior = special.softmax(np.log(marginals).sum(axis=0) + log_prior)
    return likelihood * ((mean_posterior / marginals) @ conditional_prior)
