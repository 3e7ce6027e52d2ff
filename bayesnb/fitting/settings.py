"""Validation of the estimator's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesnb.families import FAMILIES
from bayesnb.inference.settings import SamplerSettings
from bayesnb.priors.belief import Belief
from bayesnb.utils.exceptions import InputError, format_value, suggest_choice
from bayesnb.weighting.observations import WEIGHT_TYPES


@dataclass(frozen=True)
class Settings:
    """Validated parameters. `families`, `priors` and the class prior are validated later, against the table."""

    families: Any
    priors: Any
    class_prior: Any
    class_prior_strength: Any
    learns_dependence: bool
    has_informative_missingness: bool
    calibrate: bool
    weight_type: str
    sampling: SamplerSettings
    seed: int

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Settings:
        """Validate the result of the estimator's `get_params()`."""
        if not isinstance(parameters["calibrate"], bool | np.bool_):
            raise InputError(f"calibrate={parameters['calibrate']!r} must be True or False.")
        sampling = SamplerSettings(
            draws=validate_integer("draws", parameters["draws"], 10),
            chains=validate_integer("chains", parameters["chains"], 1),
            tune=validate_integer("tune", parameters["tune"], 10),
            target_accept=validate_probability("target_accept", parameters["target_accept"]),
            use_full_model=_validate_choice("sampler", parameters["sampler"], ("collapsed", "full")) == "full",
            progress=parameters["progress"],
        )
        dependence = _validate_choice("dependence", parameters["dependence"], ("auto", "none", "learn"))
        return cls(
            **{name: parameters[name] for name in ("families", "priors", "class_prior", "class_prior_strength")},
            learns_dependence=dependence == "learn" or (dependence == "auto" and bool(parameters["calibrate"])),
            has_informative_missingness=_validate_choice("gaps", parameters["gaps"], ("ignore", "informative"))
            == "informative",
            calibrate=bool(parameters["calibrate"]),
            weight_type=_validate_choice("weight_type", parameters["weight_type"], WEIGHT_TYPES),
            sampling=sampling,
            seed=_resolve_seed(parameters["random_state"]),
        )

    @property
    def needs_full_sampler(self) -> bool:
        family_names = self.families.values() if isinstance(self.families, Mapping) else [self.families]
        families = [family for name, family in FAMILIES.items() if name in family_names]
        column_priors = self.priors.values() if isinstance(self.priors, Mapping) else []
        beliefs = [
            prior for class_priors in column_priors for prior in _list_priors(class_priors) if isinstance(prior, Belief)
        ]
        is_conjugate = all(family.is_joint or family.block_type.supports_collapsing() for family in families) and all(
            belief.is_conjugate for belief in beliefs
        )
        return self.sampling.use_full_model or not is_conjugate

    def check_can_stream(self) -> None:
        if self.needs_full_sampler:
            raise InputError(
                'sampler="full", the student_t family and PyMC distributions in `priors` use the full sampler, which '
                "requires all rows at once and can't stream batches. Call fit on an in-memory table."
            )


# scikit-learn's check_scalar accepts True as an integer, and NaN as within any bounds.
def validate_integer(name: str, value: Any, minimum: int) -> int:
    """Return the parameter `name` as an int, or raise InputError unless it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name}={value!r} must be an integer, {minimum} or more.")
    return int(value)


def validate_probability(name: str, value: Any) -> float:
    """Return the parameter `name` as a float, or raise InputError unless it is in (0, 1)."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name}={value!r} must be strictly between 0 and 1, such as 0.9.")
    return float(value)


def _validate_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} can't be {format_value(value)}. {suggest_choice(value, choices)}")
    return value


def _resolve_seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return validate_integer("random_state", random_state, 0)


def _list_priors(class_priors: Any) -> list[Any]:
    if isinstance(class_priors, Mapping):
        return list(class_priors.values())
    return list(class_priors) if isinstance(class_priors, list | tuple) else []
