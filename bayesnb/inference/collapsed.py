"""The collapsed PyMC model: the hyperpriors, and the marginal likelihood over sufficient statistics."""

from typing import Any

from bayesnb.priors.hyperpriors import Marginal, Tensor, Tensors, add_hyperpriors, build_upper_barrier

MAX_HYPERPARAMETER = 1e10


def build_collapsed_model(marginal: Marginal, data: Tensors) -> Any:
    """Build a model whose free variables are the raw hyperparameters, in order."""
    import pymc as pm

    with pm.Model(model=None, check_bounds=False) as model:
        hyperparameters = add_hyperpriors(marginal.hyperpriors, data, shape=(marginal.column_count,))
        pm.Potential("marginal", build_bounded_likelihood(marginal, hyperparameters, data))
    return model


def build_bounded_likelihood(marginal: Marginal, hyperparameters: Tensors, data: Tensors) -> Tensor:
    """Build the marginal log likelihood, with a barrier at MAX_HYPERPARAMETER."""
    # A prior with learned parameters has non-negligible mass beyond the bound, so it is exempt.
    root_values = (hyperparameters[prior.name] for prior in marginal.hyperpriors if not prior.is_learned)
    return marginal.log_likelihood(hyperparameters, data) + build_upper_barrier(MAX_HYPERPARAMETER, *root_values)
