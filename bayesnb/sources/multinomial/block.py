"""Word counts, as one multinomial per class. With V observed words, and base their pooled frequencies:

    word_likeness       λ ~ LogNormal(0.7, 2)           the Dirichlet concentration, in pseudocounts per word
    word_probability    θ_k ~ Dirichlet(λ V c_k base)   x ~ Multinomial(document length, θ_k)

The base measure is estimated from the same documents, which requires two corrections. A class that contributes more of
it is closer to it, by the concentration factor c_k, which is 1 for classes of equal size. All classes also appear
closer to it than they are, so λ is learned conditionally on the pooled counts: the likelihood is divided by theirs,
which leaves the distribution of each word among the classes. Words in no training document are excluded from the model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse, special

from bayesnb.priors.hyperpriors import Hyperprior, Tensor, Tensors, add_hyperpriors, add_reparameterised_log_gamma
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero, draw_log_gamma, log_normalise, round_to_float32

type ScalarOrArray = Floats | np.number[Any] | float

WORD_CONCENTRATION = "word_likeness"
BASE_PSEUDOCOUNT = 3  # added to each word's pooled count; with less, a word that occurs once has too much evidence
CONCENTRATION_GRID = np.exp(np.linspace(-8, 14, 45))  # values of λ at which the marginal's approximation is fitted
BASIS_KNOTS = np.exp(np.linspace(-8, 14, 30))  # of the approximation's basis functions ln(1 + λ / knot)
LOG_NORM_BIN_COUNT = 700  # enough for the largest counts that input validation accepts
OUTLIER_BIN_OFFSET = 6  # bins above `max_log_norm_bin`, at which a document's counts are eight times too large


def get_entry_rows(counts: sparse.csr_array) -> Ints:
    """Return the (entry,) row index of each stored entry."""
    return np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))


def compute_log_norm_bins(counts: sparse.csr_array) -> Ints:
    """Compute the (row,) bins ⌊log₂ Σx²⌋. Σx² grows with a document's length, and faster if one word dominates."""
    return np.log2(np.maximum(counts.power(2).sum(axis=1), 1)).astype(int)


def compute_document_weights(log_norm_bins: Ints, max_log_norm_bin: int) -> Floats:
    """Compute the factor that scales each document's counts down to `max_log_norm_bin`; 1 for smaller documents.

    An outlier far above that bin is probably a data error, so its scaled counts decrease as its norm grows.
    """
    excess = np.maximum(log_norm_bins - max_log_norm_bin, 0)
    outlier_excess = np.maximum(excess - OUTLIER_BIN_OFFSET, 0)
    return 0.5 ** ((excess + outlier_excess) / 2)


def count_words_by_class(counts: sparse.csr_array, labels: Ints, weights: Floats, class_count: int) -> Floats:
    """Sum weighted (row, word) `counts` into (class, word) counts, which are additive across batches."""
    membership = sparse.csr_array((weights, (labels, np.arange(len(labels)))), shape=(class_count, len(labels)))
    return (membership @ counts).toarray()


def compute_base_frequency(pooled_counts: Floats, total_count: ScalarOrArray, vocabulary_size: ScalarOrArray) -> Floats:
    """Compute each word's smoothed pooled frequency. `vocabulary_size` is the number of distinct observed words."""
    return (pooled_counts + BASE_PSEUDOCOUNT) / np.maximum(
        total_count + BASE_PSEUDOCOUNT * vocabulary_size, BASE_PSEUDOCOUNT
    )


def compute_concentration_factor(class_total: Floats, total_count: ScalarOrArray, class_count: int) -> Floats:
    """Compute c = (1 - 1 / class_count) / (1 - the class's fraction of all words).

    With two classes, this gives their difference the variance that it would have under an unknown base measure.
    """
    class_fraction = (class_total + 1) / (total_count + class_count)
    return (1 - 1 / class_count) / (1 - class_fraction)


@dataclass(frozen=True)
class MultinomialBlock:
    """The Dirichlet-multinomial model of a vocabulary. The sampler treats it as a block with a single column."""

    name: ClassVar[str] = "multinomial"
    dimension: ClassVar[str] = "multinomial_feature"
    hyperpriors: ClassVar[tuple[Hyperprior, ...]] = (Hyperprior(WORD_CONCENTRATION, 0.7, 2.0),)
    columns: ClassVar[tuple[str, ...]] = ("words",)
    draw_dimensions: ClassVar[dict[str, tuple[str, ...]]] = {}
    is_collapsible: ClassVar[Bools] = np.array([True])

    class_counts: Floats  # (class, word)
    prior_scale: float = 1.0  # multiplies the hyperprior's sd, for sensitivity analysis

    @cached_property
    def observed_words(self) -> Ints:
        """Indices of the words that occur in the training documents."""
        return np.flatnonzero(self.class_counts.any(axis=0))

    @cached_property
    def prior_counts(self) -> Floats:
        """V base, of shape (observed word,)."""
        pooled_counts = self.class_counts.sum(axis=0)[self.observed_words]
        return len(pooled_counts) * compute_base_frequency(pooled_counts, pooled_counts.sum(), len(pooled_counts))

    @cached_property
    def concentration_factors(self) -> Floats:
        """c, of shape (class,)."""
        return compute_concentration_factor(
            self.class_counts.sum(axis=1), self.class_counts.sum(), len(self.class_counts)
        )

    @cached_property
    def pooled_concentration_factor(self) -> float:
        """1 / Σ_k (fraction_k² / c_k): the c under which the pooled frequencies vary as the classes' weighted mean."""
        class_fractions = divide_or_zero(self.class_counts.sum(axis=1), self.class_counts.sum())
        return float(divide_or_zero(1, (class_fractions**2 / self.concentration_factors).sum()))

    def get_coordinates(self) -> dict[str, list[str]]:
        return {self.dimension: list(self.columns)}

    def compute_exact_log_marginal(self, concentrations: Floats) -> Floats:
        """Compute ln p(class counts | pooled counts, λ) at each λ in `concentrations`, up to a constant."""
        class_counts = self.class_counts[:, self.observed_words]
        pooled_counts = class_counts.sum(axis=0, keepdims=True)
        class_log_marginal = _compute_log_dirichlet_multinomial(
            concentrations, self.concentration_factors, self.prior_counts, class_counts
        )
        pooled_log_marginal = _compute_log_dirichlet_multinomial(
            concentrations, np.array([self.pooled_concentration_factor]), self.prior_counts, pooled_counts
        )
        return class_log_marginal - pooled_log_marginal

    def build_model_data(self) -> dict[str, Floats]:
        """Approximate the log marginal likelihood by 30 terms, for any number of words and classes.

        It is a sum of many functions ln(1 + λ / knot). They are smooth, so a few with log-spaced knots are an adequate
        basis. The coefficients are fitted by weighted least squares.
        """
        basis = np.log1p(CONCENTRATION_GRID[:, None] / BASIS_KNOTS)
        log_marginal = replace(self, class_counts=round_to_float32(self.class_counts)).compute_exact_log_marginal(
            CONCENTRATION_GRID
        )
        deficit = log_marginal.max() - log_marginal
        weights = 1 / (1 + deficit)  # the error matters only near the mode
        design = np.column_stack([basis, np.ones(len(basis))])  # the last column is an intercept, which is discarded
        coefficients = np.linalg.lstsq(weights[:, None] * design, -weights * deficit)[0][:-1]
        return {"bends": BASIS_KNOTS, "times": coefficients, "width": np.array(self.prior_scale)}

    @staticmethod
    def compute_log_marginal(hyper: Tensors, data: Tensors) -> Tensor:
        """Build Σ coefficient × ln(1 + λ / knot). It is constant above the fitted range, where only the prior acts."""
        import pytensor.tensor as pt

        concentration = pt.minimum(hyper[WORD_CONCENTRATION][0], CONCENTRATION_GRID[-1])
        return (data["times"] * pt.log1p(concentration / data["bends"])).sum()

    def draw_class_parameters(self, hyper: dict[str, Floats], rng: np.random.Generator) -> dict[str, Floats]:
        """Return no draws, because all words would not fit in memory. `draw_probabilities` draws selected words."""
        return {}

    def draw_probabilities(self, word_indices: Ints, concentration_draws: Floats, rng: np.random.Generator) -> Floats:
        """Draw (class, word, draw) θ at `word_indices`, given (draw,) values of λ. An unobserved word has θ = 0."""
        unique_words, inverse_indices = np.unique(word_indices, return_inverse=True)
        prior_counts = np.zeros(self.class_counts.shape[1])
        prior_counts[self.observed_words] = self.prior_counts
        # By the Dirichlet's aggregation property, the remaining words can be drawn as a single component.
        prior_counts = np.append(prior_counts[unique_words], np.delete(prior_counts, unique_words).sum())
        class_counts = np.column_stack(
            [self.class_counts[:, unique_words], np.delete(self.class_counts, unique_words, axis=1).sum(axis=1)]
        )
        shape = (
            np.outer(self.concentration_factors, prior_counts)[..., None] * concentration_draws
            + class_counts[..., None]
        )
        log_gammas = draw_log_gamma(shape, rng)
        return np.exp(log_normalise(log_gammas, axis=1))[:, inverse_indices]

    def add_to_model(self) -> dict[str, Tensor]:
        """Add the uncollapsed model to the current PyMC model, and return λ and θ.

        The PyMC model must have the coordinates "class" and "word", with one label for each of `observed_words`.
        """
        import pymc as pm
        import pytensor.tensor as pt

        concentration = add_hyperpriors(self.hyperpriors, {"width": self.prior_scale}, shape=(1,))[WORD_CONCENTRATION]
        shape = concentration * np.outer(self.concentration_factors, self.prior_counts)
        class_counts = self.class_counts[:, self.observed_words]
        posterior_update = (class_counts, class_counts.sum(axis=1, keepdims=True))
        # Normalised Gamma variables are Dirichlet, and their logs are easier to sample than a simplex.
        log_gammas = add_reparameterised_log_gamma(
            "word", shape, shape.sum(axis=1, keepdims=True), posterior_update, ("class", "word")
        )
        log_probabilities = log_gammas - pt.logsumexp(log_gammas, axis=1, keepdims=True)

        # pm.Multinomial requires integer counts. This is the documents' log density, up to a constant.
        pm.Potential("x_multinomial", (class_counts * log_probabilities).sum())

        pooled_counts = class_counts.sum(axis=0)
        pooled_shape = concentration * self.pooled_concentration_factor * self.prior_counts
        word_terms = pt.gammaln(pooled_shape + pooled_counts) - pt.gammaln(pooled_shape)
        total_term = pt.gammaln(pooled_shape.sum() + pooled_counts.sum()) - pt.gammaln(pooled_shape.sum())
        pm.Potential("given_pooled_counts", total_term - word_terms.sum())
        return {WORD_CONCENTRATION: concentration, "word_probability": pt.exp(log_probabilities)}


def _compute_log_dirichlet_multinomial(
    concentrations: Floats, factors: Floats, prior_counts: Floats, class_counts: Floats
) -> Floats:
    """Compute the Dirichlet-multinomial log likelihood at each λ in `concentrations`, up to a constant.

    It is Σ_k [Σ_w R(λ c_k a_w, n_kw) - R(λ c_k Σ_w a_w, Σ_w n_kw)], where R(a, n) = lnΓ(a + n) - lnΓ(a).
    """
    labels, word_indices = np.nonzero(class_counts)
    nonempty_classes = np.unique(labels)
    word_terms = _sum_log_rising_factorials(
        concentrations, factors[labels] * prior_counts[word_indices], class_counts[labels, word_indices]
    )
    total_terms = _sum_log_rising_factorials(
        concentrations, factors[nonempty_classes] * prior_counts.sum(), class_counts.sum(axis=1)[nonempty_classes]
    )
    return word_terms - total_terms


def _sum_log_rising_factorials(concentrations: Floats, scales: Floats, counts: Floats) -> Floats:
    """Compute Σ lnΓ(λ scale + count) - lnΓ(λ scale) at each λ. Most terms repeat, so only unique ones are evaluated."""
    pairs, pair_multiplicities = np.unique(scales + 1j * counts, return_counts=True)
    unique_scales, scale_multiplicities = np.unique(scales, return_counts=True)
    return np.array(
        [
            pair_multiplicities @ special.gammaln(concentration * pairs.real + pairs.imag)
            - scale_multiplicities @ special.gammaln(concentration * unique_scales)
            for concentration in concentrations
        ]
    )
