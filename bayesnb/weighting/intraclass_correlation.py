"""The intraclass correlation of a group's rows, and the effective sample size that it implies.

A unit is the set of rows that share a group and a label. A group with a constant label is a single unit, and a group
whose label varies has a unit for each class. In column j, row i of unit u in class k is

    x_ij = μ_kj + σ_j (√ρ_j a_uj + √(1 − ρ_j) e_ij),    a, e ~ Normal(0, 1)
    logit ρ_j ~ Logistic(location, 0.5),    location ~ Normal(−1, 2.5)

with flat priors on μ and ln σ. The intraclass correlation ρ is the correlation of two rows of a unit, given their
class. A categorical column enters as an indicator of its most frequent level. μ, σ and a integrate out exactly, which
leaves sums over a grid of logit ρ. Rows are unweighted, since a weight is uninformative about within-subject variance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from bayesnb.data.statistics import Moments
from bayesnb.utils.arrays import Bools, Floats, Ints, compute_grid_quantiles, divide_or_zero, log_normalise
from bayesnb.utils.parallel import map_chunks

LOCATION_MEAN, LOCATION_SD = -1.0, 2.5  # the 90% prior range of the median ρ is 0.005 to 0.96
LOGIT_SCALE = 0.5  # the columns share a location, so that a few subjects suffice to establish a low correlation
LOGIT_STEP = 0.2
LOGIT_GRID = LOGIT_STEP * np.arange(-45, 46)  # ρ from 0.0001 to 0.9999
LOGIT_BIN_EDGES = np.append(LOGIT_GRID, LOGIT_GRID[-1] + LOGIT_STEP) - LOGIT_STEP / 2
CORRELATION_GRID = special.expit(LOGIT_GRID)
# All columns share a row weight. It suits the more correlated columns, since over-coverage is the safer error.
CONSERVATIVE_QUANTILE = 0.75


@dataclass(frozen=True)
class IntraclassCorrelation:
    """The marginal posterior of each column's intraclass correlation ρ."""

    grid_probabilities: Floats  # (column, grid point)

    @property
    def mean(self) -> Floats:
        """The (column,) posterior mean."""
        return self.grid_probabilities @ CORRELATION_GRID

    @property
    def conservative_estimate(self) -> float:
        """A single ρ for the table: an upper quantile of the mixture of the columns' posteriors."""
        return float(
            np.interp(
                CONSERVATIVE_QUANTILE, self.grid_probabilities.mean(axis=0).cumsum(), special.expit(LOGIT_BIN_EDGES[1:])
            )
        )

    def draw_correlations(self, draw_count: int, rng: np.random.Generator) -> Floats:
        """Draw the (column, draw) ρ, independently for each column."""
        logits = [
            compute_grid_quantiles(LOGIT_GRID, probabilities, rng.random(draw_count))
            for probabilities in self.grid_probabilities
        ]
        return special.expit(np.reshape(logits, (-1, draw_count)))


def fit_intraclass_correlation(
    values: Floats, is_categorical: Bools, labels: Ints, group_ids: Ints
) -> IntraclassCorrelation:
    """Compute the posterior of ρ for (row, column) values. If every group has a single row, it equals the prior."""
    if not values.size:
        return IntraclassCorrelation(np.empty((0, len(CORRELATION_GRID))))
    unit_ids, unit_labels = find_units(labels, group_ids)

    def compute_chunk(chunk: slice) -> Floats:
        return _compute_log_likelihood(
            _convert_to_numbers(values[:, chunk], is_categorical[chunk]), unit_ids, unit_labels
        )

    likelihood = np.exp(log_normalise(map_chunks(compute_chunk, values.shape[1], len(values)), axis=1))

    # P(ρ | location), as (location, grid point). The first and last bins include the tails.
    prior_cdf = special.expit((LOGIT_BIN_EDGES[1:-1] - LOGIT_GRID[:, None]) / LOGIT_SCALE)
    prior = np.diff(prior_cdf, axis=1, prepend=0, append=1).clip(min=1e-300)
    location_likelihood = likelihood @ prior.T  # (column, location)
    location_posterior = np.exp(
        log_normalise(np.log(location_likelihood).sum(axis=0) - 0.5 * ((LOGIT_GRID - LOCATION_MEAN) / LOCATION_SD) ** 2)
    )
    return IntraclassCorrelation(likelihood * ((location_posterior / location_likelihood) @ prior))


def compute_design_effect(row_count: Floats | Ints, correlation: Floats | float) -> Floats:
    """Compute 1 + (n − 1) ρ, the variance of a mean of n correlated rows relative to that of n independent rows."""
    return 1.0 + (row_count - 1) * correlation


def estimate_label_correlation(labels: Ints, group_ids: Ints) -> float:
    """Estimate the intraclass correlation of the class indicators. It is 1 if no group has two labels."""
    if len(find_units(labels, group_ids)[1]) == group_ids.max() + 1:
        return 1.0
    indicators = (labels[:, None] == np.unique(labels)).astype(float)
    is_categorical = np.zeros(indicators.shape[1], dtype=bool)
    return fit_intraclass_correlation(indicators, is_categorical, 0 * labels, group_ids).conservative_estimate


def compute_contrast_ratio(
    values: Floats, is_categorical: Bools, labels: Ints, group_ids: Ints, weights: Floats
) -> float:
    """Estimate the variance of the differences between class means, relative to that if units were independent.

    With T_gk the contribution of group g to the residual mean of class k, the cluster-robust estimate is
    Σ (T_gk − mean_k T_gk)² / ((1 − 1 / K) Σ T_gk²). It is 1 if each group has one class, and near 0 if the groups
    shift all classes equally.
    """
    labels = np.unique(labels, return_inverse=True)[1]
    class_count, (unit_ids, _) = int(labels.max()) + 1, find_units(labels, group_ids)
    numbers = _convert_to_numbers(values, is_categorical)
    moments = Moments.from_values(numbers, labels, weights, class_count)
    terms = divide_or_zero(weights[:, None] * np.nan_to_num(numbers - moments.mean[labels]), moments.count[labels])
    terms = divide_or_zero(terms, np.linalg.norm(terms, axis=0))
    unit_squares, group_squares = (((_build_membership(ids) @ terms) ** 2).sum() for ids in (unit_ids, group_ids))
    if class_count == 1 or not unit_squares:
        return 1.0
    return float((class_count - group_squares / unit_squares) / (class_count - 1))


def _build_membership(ids: Ints) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(ids)), (ids, np.arange(len(ids)))))


def find_units(labels: Ints, group_ids: Ints) -> tuple[Ints, Ints]:
    """Return the zero-based unit id of each row, and the zero-based class index of each unit."""
    classes, labels = np.unique(labels, return_inverse=True)
    keys, unit_ids = np.unique(group_ids.astype(np.int64) * len(classes) + labels, return_inverse=True)
    return unit_ids, keys % len(classes)


def _convert_to_numbers(values: Floats, is_categorical: Bools) -> Floats:
    """Centre the columns, after replacing each categorical column by an indicator of its most frequent level."""
    numeric_values, is_observed = values.copy(), ~np.isnan(values)
    for column in np.flatnonzero(is_categorical):
        codes = values[is_observed[:, column], column].astype(int)
        numeric_values[is_observed[:, column], column] = codes == np.bincount(codes, minlength=1).argmax()
    return numeric_values - divide_or_zero(np.nansum(numeric_values, axis=0), is_observed.sum(axis=0))


def _compute_log_likelihood(values: Floats, unit_ids: Ints, unit_labels: Ints) -> Floats:
    """Compute the (column, grid point) ln p(x | ρ), up to a constant.

    A unit of n rows has a mean m of precision h / σ², where h = n / (1 + (n − 1) ρ). With N rows, U units, K classes
    and a sum of squares W within units,

        −2 ln p = (N − U) ln(1 − ρ) − Σ_u ln h_u + Σ_k ln H_k + (N − K) ln Q
        H_k = Σ_(u in k) h_u,    Q = W / (1 − ρ) + Σ_u h_u m_u² − Σ_k (Σ_(u in k) h_u m_u)² / H_k
    """
    is_observed, column_count = ~np.isnan(values), values.shape[1]
    zero_filled = np.where(is_observed, values, 0)
    membership = _build_membership(unit_ids)
    unit_sizes = membership @ is_observed.astype(int)
    unit_means = divide_or_zero(membership @ zero_filled, unit_sizes)
    within_sum_of_squares = (is_observed * (zero_filled - unit_means[unit_ids]) ** 2).sum(axis=0)

    # Units of equal size share h, so they are summed first, and the grid is evaluated only for the distinct sizes.
    sizes = np.flatnonzero(np.bincount(unit_sizes.ravel().astype(int)))
    shape = (unit_labels.max() + 1, column_count, len(sizes))
    bins = np.ravel_multi_index(
        (unit_labels[:, None], np.arange(column_count), np.searchsorted(sizes, unit_sizes)), shape
    )
    unit_counts, sums, sums_of_squares = (
        np.bincount(bins.ravel(), (unit_means**power).ravel(), np.prod(shape)).reshape(shape) for power in range(3)
    )
    precision = sizes[:, None] / compute_design_effect(sizes[:, None], CORRELATION_GRID)  # h, as (size, grid point)
    class_precision = unit_counts @ precision  # H, as (class, column, grid point)
    between_sum_of_squares = (
        sums_of_squares @ precision - divide_or_zero((sums @ precision) ** 2, class_precision)
    ).sum(axis=0)
    residual = within_sum_of_squares[:, None] / (1 - CORRELATION_GRID) + between_sum_of_squares  # Q

    row_counts = is_observed.sum(axis=0)[:, None]
    deviance = (row_counts - (unit_sizes > 0).sum(axis=0)[:, None]) * np.log1p(-CORRELATION_GRID)
    deviance -= unit_counts.sum(axis=0) @ _log_or_zero(precision)
    deviance += _log_or_zero(class_precision).sum(axis=0)
    deviance += (row_counts - (class_precision > 0).sum(axis=0)) * _log_or_zero(residual)
    # A constant column is uninformative about ρ.
    has_variance = residual[:, :1] > 1e-12 * (zero_filled**2).sum(axis=0)[:, None] + 1e-24
    return np.where(has_variance, -deviance / 2, 0.0)


def _log_or_zero(values: Floats) -> Floats:
    return np.log(np.where(values > 0, values, 1))
