"""A collapsed model as a single Numba function. Its graph has no static shapes, so it serves tables of any size."""

from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import graph_replace, rewrite_graph

from bayesnb.inference.collapsed import build_bounded_likelihood
from bayesnb.inference.compiled.packing import unpack_data
from bayesnb.inference.compiled.shortcuts import memoise_simple_operations
from bayesnb.priors.hyperpriors import Marginal, Tensor, Tensors, add_hyperpriors

SLOW_REWRITE = "local_log1p"  # adds a third to the run time, for precision that a sum of logarithms loses anyway


@dataclass(frozen=True)
class _PriorGraph:
    """The subgraph of the hyperpriors, built from a separate pair of inputs."""

    data: Tensors
    raw_values: list[Tensor]  # a slice of the point for each raw hyperparameter
    hyperparameters: dict[str, Tensor]
    log_density: Tensor

    @classmethod
    def from_marginal(cls, marginal: Marginal, point: Tensor, packed: Tensor) -> _PriorGraph:
        data, column_count = unpack_data(packed, marginal.data)
        with pm.Model(model=None, check_bounds=False) as model:
            hyperparameters = add_hyperpriors(marginal.hyperpriors, data, shape=(column_count,))
        raw_values, start = [], 0
        for prior in marginal.hyperpriors:
            raw_values.append(point[start : start + column_count] if prior.per_column else point[start])
            start += column_count if prior.per_column else 1
        graphs = [*model.replace_rvs_by_values(list(hyperparameters.values())), _simplify_graph(model.logp())]
        *values, log_density = graph_replace(graphs, dict(zip(model.value_vars, raw_values, strict=True)))
        return cls(data, raw_values, dict(zip(hyperparameters, values, strict=True)), log_density)


def _simplify_graph(graph: Tensor) -> Tensor:
    rewrites = ["canonicalize", "stabilize", "local_remove_check_parameter"]
    return rewrite_graph(graph, include=rewrites, exclude=[SLOW_REWRITE])


def compile_log_density(marginal: Marginal) -> Any:
    """Compile a function from (point, packed data, point, packed data) to the log density and its gradient.

    The first pair gives the hyperparameters, the likelihood and its gradient with respect to them. That gradient is
    backpropagated to the point through the second pair. PyTensor can't tell that the pairs are equal, so it recomputes
    a few sums instead of storing each in an array. On a small table, those arrays would cost more than the arithmetic.
    """
    inputs = pt.dvectors(4)
    forward = _PriorGraph.from_marginal(marginal, *inputs[:2])
    backward = _PriorGraph.from_marginal(marginal, *inputs[2:])

    # Placeholders stop differentiation from continuing into the hyperprior subgraph.
    placeholders = {name: value.type() for name, value in forward.hyperparameters.items()}
    log_likelihood = _simplify_graph(build_bounded_likelihood(marginal, placeholders, forward.data))
    likelihood_gradients = pt.grad(log_likelihood, list(placeholders.values()), disconnected_inputs="ignore")
    replacements = {placeholders[name]: value for name, value in forward.hyperparameters.items()}
    log_likelihood, *likelihood_gradients = graph_replace(
        [log_likelihood, *likelihood_gradients], replacements, strict=False
    )

    linearised_likelihood = sum(
        (derivative * value).sum()
        for derivative, value in zip(likelihood_gradients, backward.hyperparameters.values(), strict=True)
    )
    gradient = pt.concatenate(
        [component.ravel() for component in pt.grad(backward.log_density + linearised_likelihood, backward.raw_values)]
    )

    mode = pytensor.compile.get_mode("NUMBA").excluding(SLOW_REWRITE)
    # The whole function is cached separately, so caching each operation would only slow compilation.
    with pytensor.config.change_flags(numba__cache=False), memoise_simple_operations():
        return pm.compile(inputs, [backward.log_density + log_likelihood, gradient], mode=mode).vm.jit_fn
