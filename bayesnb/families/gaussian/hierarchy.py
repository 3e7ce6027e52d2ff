"""The hierarchical prior that partially pools the Gaussian parameters across classes and columns.

On each column's standardised scale, with support on the real line:

    spread_alike        ν ~ LogNormal(2.5, 1.3)        the degrees of freedom of the variance prior
    typical_spread      s_j ~ LogNormal(-0.3, 1)       the scale of the variance prior
    separation_level    a ~ Normal(-0.5, 1.5)
    separation_variety  b ~ LogNormal(-0.1, 0.5)
    separation          τ_j ~ LogNormal(a, b)          the between-class scale, in within-class sds
    centre              c_j ~ Normal(0, 1)
    sd                  σ²_kj ~ InverseGamma(ν/2, ν s_j²/2)
    mean                μ_kj ~ Normal(c_j, σ_kj τ_j)   x ~ Normal(μ_kj, σ_kj)
"""

import numpy as np

from bayesnb.families.gaussian.conjugate import NormalInverseGamma
from bayesnb.families.gaussian.initial_estimates import BETWEEN_CLASS_SCALE_PRIOR, compute_initial_estimates
from bayesnb.priors.hyperpriors import Hyperprior, InitialEstimate, Tensor, Tensors, compute_log_gamma
from bayesnb.utils.arrays import Floats, round_to_float32

WITHIN_CLASS_SCALE_PRIOR, CENTRE_PRIOR = (-0.3, 1.0), (0.0, 1.0)  # of ln s and c


def build_gaussian_hyperpriors(prefix: str) -> tuple[Hyperprior, ...]:
    """Build the hyperpriors, with `prefix` prepended to their names."""
    df_name, tau_name = f"{prefix}spread_alike", f"{prefix}separation"

    def estimate_within_class_scale(hyper: Tensors, data: Tensors) -> InitialEstimate:
        return data["log_spread"], 2 * data["classes"] / (1 / data["class_freedom"] + 1 / hyper[df_name])

    def estimate_centre(hyper: Tensors, data: Tensors) -> InitialEstimate:
        return data["middle"], data["precision"] / (data["mean_noise"] + hyper[tau_name] ** 2)

    log_sd, log_mean, between_class_scale = BETWEEN_CLASS_SCALE_PRIOR.build_hyperpriors(tau_name)
    return (
        Hyperprior(df_name, 2.5, 1.3, per_column=False),
        log_sd,
        log_mean,
        Hyperprior(f"{prefix}typical_spread", *WITHIN_CLASS_SCALE_PRIOR, compute_estimate=estimate_within_class_scale),
        between_class_scale,
        Hyperprior(f"{prefix}centre", *CENTRE_PRIOR, log=False, compute_estimate=estimate_centre),
    )


def build_conjugate_prior(hyper: Tensors, prefix: str = "", columns: slice | None = None) -> NormalInverseGamma:
    """Return the prior of each class's μ and σ in `columns`, given the hyperparameters."""
    centre, between_class_scale, within_class_scale = (
        hyper[prefix + name] for name in ("centre", "separation", "typical_spread")
    )
    if columns:
        centre = centre[columns]
        between_class_scale = between_class_scale[columns]
        within_class_scale = within_class_scale[columns]
    degrees_of_freedom = hyper[f"{prefix}spread_alike"]
    return NormalInverseGamma(
        centre, between_class_scale**2, degrees_of_freedom, degrees_of_freedom * within_class_scale**2
    )


def build_marginal_data(count: Floats, mean: Floats, sum_of_squares: Floats, prior_scale: float) -> dict[str, Floats]:
    """Build the inputs of the log marginal likelihood and the initial estimates, from (class, column) statistics."""
    unique_counts, multiplicities = np.unique(count, return_counts=True)
    statistics = {
        "count": count,
        "mean": mean,
        "squares": sum_of_squares,
        "sizes": unique_counts,
        "repeats": 1.0 * multiplicities,
    }
    arrays = statistics | compute_initial_estimates(count, mean, sum_of_squares) | {"width": np.array(prior_scale)}
    return {name: round_to_float32(array) for name, array in arrays.items()}


def compute_log_marginal(hyper: Tensors, data: Tensors) -> Tensor:
    """Compute the log marginal likelihood, up to a constant. With B the posterior's sum of squares, it is

    Σ lnΓ((ν+n)/2) - lnΓ(ν/2) + (ν/2) ln(ν s²) - ((ν+n)/2) ln B - ½ ln(1 + n τ²)
    """
    import pytensor.tensor as pt

    prior, count = build_conjugate_prior(hyper), data["count"]
    posterior = prior.compute_posterior(count, data["mean"], data["squares"])
    log_gamma_ratios = compute_log_gamma((prior.degrees_of_freedom + data["sizes"]) / 2) - compute_log_gamma(
        prior.degrees_of_freedom / 2
    )
    posterior_terms = posterior.degrees_of_freedom * pt.log(posterior.sum_of_squares) + pt.log(
        1 + count * prior.mean_variance
    )
    prior_terms = count.shape[0] * prior.degrees_of_freedom * pt.log(prior.sum_of_squares)
    return (data["repeats"] * log_gamma_ratios).sum() + (prior_terms.sum() - posterior_terms.sum()) / 2
