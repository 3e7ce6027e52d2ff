"""The inverse-Wishart posterior of a covariance matrix in low-rank form, and its Student-t predictive density.

For p features of unit scale, the prior is centred on the identity, with effective sample size m:

    strength    m ~ LogNormal(1.5, 3)
    covariance  Σ ~ InverseWishart(m + p + 1, m I)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from bayesnb.sources.covariance.missing_values import MAX_EM_FEATURES, estimate_scatter_matrix
from bayesnb.utils.arrays import Bools, Floats, Ints, compute_grid_quantiles
from bayesnb.utils.parallel import CHUNK_ELEMENTS

FLAT_PRIOR_COUNT = 0.01  # effective sample size of a class mean's prior, if it has no belief
STRENGTH_PRIOR = (1.5, 3.0)  # the mean and sd of ln m
LOG_STRENGTH_GRID = np.linspace(-3, 12, 61)  # from negligible shrinkage to independence


@dataclass(frozen=True)
class Scatter:
    """The posterior scale matrix at the point estimate of m: A = D (I + FᵀF) D.

    The rows of F are orthogonalised, so they contain no training row.
    """

    strength: float  # m, at the posterior mean of ln m
    degrees_of_freedom: float  # of the Student-t predictive distribution
    diagonal: Floats  # D: (feature,)
    factor: Floats  # F: (rank, feature)
    strength_probabilities: Floats | None = None  # the posterior over LOG_STRENGTH_GRID; None if m is fixed

    @classmethod
    def from_residuals(
        cls, residuals: Floats, weights: Floats, degrees_of_freedom: float, extra_variance: Floats | float = 0.0
    ) -> Scatter:
        """Fit to (row, feature) `residuals` from the class means, adding `extra_variance` to each feature.

        Above `MAX_EM_FEATURES` features, missing values are treated as uncorrelated, as under the prior.
        """
        missing_weight = weights @ np.isnan(residuals)
        root = np.nan_to_num(residuals) * np.sqrt(weights)[:, None]
        probabilities = compute_strength_posterior(
            _compute_eigenvalues(root) + missing_weight.mean(), degrees_of_freedom
        )
        strength = float(np.exp(probabilities @ LOG_STRENGTH_GRID))
        if missing_weight.any() and len(missing_weight) <= MAX_EM_FEATURES:
            # Treating missing values as uncorrelated biases the strength upward, so it is estimated again after EM.
            probabilities = compute_strength_posterior(
                _compute_eigenvalues(_compute_matrix_root(estimate_scatter_matrix(residuals, weights, strength))),
                degrees_of_freedom,
            )
            strength = float(np.exp(probabilities @ LOG_STRENGTH_GRID))
            root = _compute_matrix_root(estimate_scatter_matrix(residuals, weights, strength))
            missing_weight = 0 * missing_weight
        diagonal = np.sqrt(strength + missing_weight + extra_variance * (strength + degrees_of_freedom))
        return cls(
            strength, strength + degrees_of_freedom + 2, diagonal, _orthogonalise_rows(root / diagonal), probabilities
        )

    def draw_log_strength(self, draw_count: int, rng: np.random.Generator) -> Floats:
        """Draw ln m from its posterior."""
        if self.strength_probabilities is None:
            return np.full(draw_count, np.log(self.strength))
        return compute_grid_quantiles(LOG_STRENGTH_GRID, self.strength_probabilities, rng.random(draw_count))

    @cached_property
    def _eigenvalues(self) -> Floats:
        """The (rank,) diagonal of the diagonal matrix I + FFᵀ."""
        return 1 + np.square(self.factor).sum(axis=1)

    @cached_property
    def log_variances(self) -> Floats:
        """The (feature,) log of the diagonal of A."""
        return 2 * np.log(self.diagonal) + np.log1p(np.square(self.factor).sum(axis=0))

    @cached_property
    def precisions(self) -> Floats:
        """The (feature,) diagonal of A⁻¹."""
        return (1 - (np.square(self.factor) / self._eigenvalues[:, None]).sum(axis=0)) / self.diagonal**2

    def apply_root(self, vectors: Floats) -> Floats:
        """Map (..., feature, draw) standard normal `vectors` to Normal(0, A), by D √(I + FᵀF)."""
        factor = self.factor.astype(vectors.dtype)
        scaled_factor = (self.factor.T / (1 + np.sqrt(self._eigenvalues))).astype(vectors.dtype)
        return (vectors + scaled_factor @ (factor @ vectors)) * self.diagonal[:, None].astype(vectors.dtype)

    def solve(self, vectors: Floats, is_observed: Bools) -> tuple[Floats, Floats]:
        """Compute (row, any, feature) A⁻¹ v and (row,) ln|A|, with A restricted to each row's observed features.

        `vectors` must be 0 at missing features, and so is the solution. Each row is solved in the smallest of three
        subspaces: its missing features, its observed features, or the row space of F.
        """
        scaled = vectors / self.diagonal
        solved, log_determinant = np.empty(scaled.shape), np.empty(len(scaled))
        observed_counts = is_observed.sum(axis=1)
        dimensions = np.array(
            [is_observed.shape[1] - observed_counts, observed_counts, np.full(len(observed_counts), len(self.factor))]
        )
        best_subspace = dimensions.argmin(axis=0)
        for subspace, solver in enumerate((self._solve_over_missing, self._solve_over_observed, self._solve_low_rank)):
            row_indices = np.flatnonzero(best_subspace == subspace)
            widths = (
                np.full(len(row_indices), is_observed.shape[1]) if subspace == 2 else dimensions[subspace, row_indices]
            )
            for batch in _iter_batches(widths, len(self.factor)):
                batch_rows = row_indices[batch]
                solved[batch_rows], log_determinant[batch_rows] = solver(scaled[batch_rows], is_observed[batch_rows])
        solved *= (is_observed / self.diagonal)[:, None]
        return solved, log_determinant + is_observed @ (2 * np.log(self.diagonal))

    @cached_property
    def _scaled_factor(self) -> Floats:
        """(I + FFᵀ)⁻¹ F, of shape (rank, feature)."""
        return self.factor / self._eigenvalues[:, None]

    def _apply_inverse(self, vectors: Floats) -> Floats:
        """Compute (I + FᵀF)⁻¹ v = v - Fᵀ (I + FFᵀ)⁻¹ F v, by the Woodbury identity."""
        return vectors - _multiply_stacked(_multiply_stacked(vectors, self._scaled_factor.T), self.factor)

    def _solve_over_missing(self, vectors: Floats, is_observed: Bools) -> tuple[Floats, Floats]:
        """Solve by the Schur complement of the missing features g in the full inverse P.

        The restricted inverse is P - P_g P_gg⁻¹ P_gᵀ, and ln|P_gg| is added to ln|A|.
        """
        full_solution = self._apply_inverse(vectors)
        log_determinant = np.full(len(vectors), np.log(self._eigenvalues).sum())
        if is_observed.all():
            return full_solution, log_determinant
        indices, is_valid = find_padded_indices(~is_observed)
        columns, scaled_columns = (
            matrix.T[indices] * is_valid[..., None] for matrix in (self.factor, self._scaled_factor)
        )
        submatrix = np.eye(indices.shape[1]) - scaled_columns @ columns.mT
        right_hand_side = full_solution[np.arange(len(indices))[:, None], :, indices] * is_valid[..., None]
        # At the observed features, P_g is -Fᵀ (I + FFᵀ)⁻¹ F_g.
        solved = full_solution + _multiply_stacked(
            np.linalg.solve(submatrix, right_hand_side).mT @ scaled_columns, self.factor
        )
        return solved, log_determinant + np.linalg.slogdet(submatrix)[1]

    def _solve_over_observed(self, vectors: Floats, is_observed: Bools) -> tuple[Floats, Floats]:
        """Solve directly, with the dense submatrix of the observed features."""
        indices, is_valid = find_padded_indices(is_observed)
        columns = self.factor.T[indices] * is_valid[..., None]
        submatrix = np.eye(indices.shape[1]) + columns @ columns.mT
        right_hand_side = vectors[np.arange(len(indices))[:, None], :, indices] * is_valid[..., None]
        solved = np.zeros(vectors.shape)
        solved.mT[is_observed] = np.linalg.solve(submatrix, right_hand_side)[is_valid]
        return solved, np.linalg.slogdet(submatrix)[1]

    def _solve_low_rank(self, vectors: Floats, is_observed: Bools) -> tuple[Floats, Floats]:
        """Solve by the Woodbury identity, with F restricted to the observed features."""
        row_factors = (self.factor[:, mask] for mask in is_observed)
        capacitance = np.eye(len(self.factor)) + np.array([factor @ factor.T for factor in row_factors])
        solved = vectors - _multiply_stacked(
            np.linalg.solve(capacitance, _multiply_stacked(vectors, self.factor.T).mT).mT, self.factor
        )
        return solved, np.linalg.slogdet(capacitance)[1]

    def impute_residuals(self, residuals: Floats) -> Floats:
        """Impute the missing values of (row, feature) `residuals`, in the same way as during fitting."""
        is_observed, zero_filled = ~np.isnan(residuals), np.nan_to_num(residuals)
        if is_observed.all() or len(self.diagonal) > MAX_EM_FEATURES:
            return zero_filled
        scaled = self.solve(zero_filled[:, None], is_observed)[0][:, 0] * self.diagonal
        return np.where(is_observed, zero_filled, scaled @ self.factor.T @ self.factor * self.diagonal)


def _multiply_stacked(vectors: Floats, matrix: Floats) -> Floats:
    """Compute `vectors @ matrix` as a single 2-D product. NumPy would compute a small product per row."""
    row_count, vector_count, dimension = vectors.shape
    return (vectors.reshape(row_count * vector_count, dimension) @ matrix).reshape(
        row_count, vector_count, matrix.shape[1]
    )


def find_padded_indices(mask: Bools | sparse.csr_array) -> tuple[Ints, Bools]:
    """Return each row's True indices padded with 0, and a mask of the non-padding entries. Both are (row, width)."""
    row_indices, column_indices = mask.nonzero()
    counts = np.bincount(row_indices, minlength=mask.shape[0])
    is_valid = np.arange(counts.max()) < counts[:, None]
    padded_indices = np.zeros(is_valid.shape, dtype=int)
    padded_indices[is_valid] = column_indices
    return padded_indices, is_valid


def _iter_batches(widths: Ints, rank: int) -> Iterator[Ints]:
    """Yield row indices in batches of similar width, to limit padding, and of bounded scratch memory."""
    bit_lengths = np.frexp(widths)[1]
    for bit_length in np.flatnonzero(np.bincount(bit_lengths)):
        row_indices = np.flatnonzero(bit_lengths == bit_length)
        scratch_size = len(row_indices) * rank * int(widths[row_indices].max())
        yield from np.array_split(row_indices, min(1 + scratch_size // (4 * CHUNK_ELEMENTS), len(row_indices)))


def compute_student_t_log_density(
    squared_mahalanobis: Floats,
    log_determinant: Floats,
    observed_count: Floats,
    degrees_of_freedom: Floats | float,
    mean_variance: Floats,
) -> Floats:
    """Compute the predictive log density of p = `observed_count` features, from q = rᵀ A⁻¹ r and ln|A|.

    With ν = `degrees_of_freedom`, and κ = 1 + `mean_variance` (that of the class mean, in units of Σ), it is
    lnΓ((ν + p)/2) - lnΓ(ν/2) - ½ ln|A| - (p/2) ln(π κ) - ((ν + p)/2) ln(1 + q/κ).
    """
    variance_inflation = 1 + mean_variance
    log_normaliser = (
        special.gammaln((degrees_of_freedom + observed_count) / 2)
        - special.gammaln(degrees_of_freedom / 2)
        - log_determinant / 2
    )
    return (
        log_normaliser
        - observed_count / 2 * np.log(np.pi * variance_inflation)
        - (degrees_of_freedom + observed_count) / 2 * np.log1p(squared_mahalanobis / variance_inflation)
    )


def compute_strength_posterior(eigenvalues: Floats, degrees_of_freedom: float) -> Floats:
    """Compute the posterior over LOG_STRENGTH_GRID, given the eigenvalues λ of a scatter with n degrees of freedom.

    The likelihood is Γ_p((m + p + 1 + n)/2) / Γ_p((m + p + 1)/2) × m^(-np/2) × Π (1 + λ/m)^(-(m + p + 1 + n)/2).
    """
    feature_count, strength = len(eigenvalues), np.exp(LOG_STRENGTH_GRID)[:, None]
    prior_shapes = (strength + 2 + np.arange(feature_count)) / 2
    terms = (
        special.gammaln(prior_shapes + degrees_of_freedom / 2)
        - special.gammaln(prior_shapes)
        - degrees_of_freedom / 2 * np.log(strength)
    )
    terms -= (strength + feature_count + 1 + degrees_of_freedom) / 2 * np.log1p(eigenvalues / strength)
    log_prior = -0.5 * ((LOG_STRENGTH_GRID - STRENGTH_PRIOR[0]) / STRENGTH_PRIOR[1]) ** 2
    return special.softmax(log_prior + (terms.sum(axis=1) if degrees_of_freedom > 0 else 0))


def _compute_eigenvalues(root: Floats) -> Floats:
    """Compute the (feature,) eigenvalues of rootᵀ root, from the smaller of the two Gram matrices."""
    eigenvalues = np.linalg.eigvalsh(root @ root.T if len(root) < root.shape[1] else root.T @ root).clip(min=0)
    return np.pad(eigenvalues, (0, root.shape[1] - len(eigenvalues)))


def _orthogonalise_rows(root: Floats) -> Floats:
    """Return min(root.shape) orthogonal rows with the same scatter matrix as `root`."""
    if len(root) < root.shape[1]:
        return np.linalg.eigh(root @ root.T)[1].T @ root
    return _compute_matrix_root(root.T @ root)


def _compute_matrix_root(scatter_matrix: Floats) -> Floats:
    """Compute R with orthogonal rows such that RᵀR = `scatter_matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh(scatter_matrix)
    return np.sqrt(eigenvalues.clip(min=0))[:, None] * eigenvectors.T
