"""Estimator parameters from a spec's [model] section and from flags, which take precedence."""

from collections.abc import Iterable, Mapping
from typing import Any

from bayesnb import BayesianNB, Belief, InputError
from bayesnb.cli.toml_records import (
    DOTTED_KEY_REMEDY,
    TomlTable,
    check_dotted_keys,
    check_known_keys,
    get_field_names,
    parse_toml,
    validate_table,
)
from bayesnb.utils.exceptions import format_value

DEFAULT_SEED = 0  # commands are reproducible by default
PLAIN_PARAMETERS = {"families": None, "dependence": "none"}


def read_parameters(section: TomlTable, flags: Mapping[str, Any]) -> TomlTable:
    """Merge the [model] `section` and `flags` into keyword arguments for `BayesianNB`."""
    names = [*BayesianNB().get_params(), "plain"]
    check_known_keys(section, names, "[model]")
    for key in ("families", "class_prior"):
        check_dotted_keys(section.get(key), f"[model] {key}")
    overrides = {key: flags[key] for key in names if key in flags}
    parameters = {"random_state": DEFAULT_SEED} | _expand_plain(section) | _expand_plain(overrides)
    if "class_prior" in flags:
        parameters["class_prior"] = dict(flags["class_prior"])
    parameters["priors"] = _read_priors(parameters.get("priors", {}), flags.get("belief", [])) or None
    return merge_families(parameters, dict(flags.get("family", [])))


def merge_families(parameters: TomlTable, column_families: Mapping[str, str]) -> TomlTable:
    """Return `parameters` with `column_families` added. A global `families` value becomes the "*" default."""
    if not column_families:
        return parameters
    families = parameters.get("families", {})
    if not isinstance(families, dict):
        families = {"*": "gaussian" if families is None else families}
    return parameters | {"families": families | dict(column_families)}


def _expand_plain(settings: TomlTable) -> TomlTable:
    """Replace `plain = true` with `PLAIN_PARAMETERS`, which TOML can't express because it has no null value."""
    parameters = dict(settings)
    is_plain = parameters.pop("plain", False)
    if not isinstance(is_plain, bool):
        raise InputError(f"[model]: plain must be true or false; got {format_value(is_plain)}.")
    return PLAIN_PARAMETERS | parameters if is_plain else parameters


def _read_priors(section: Any, belief_flags: Iterable[list[str]]) -> dict[str, dict[str, Belief]]:
    priors = {
        column: validate_table(column_priors, f"[model.priors.{column}]")
        for column, column_priors in validate_table(section, "[model.priors]").items()
    }
    for column, label, text in belief_flags:
        priors.setdefault(column, {})[label] = parse_toml(f"belief = {{{text}}}", f"--belief {text!r}")["belief"]
    return {
        column: {
            label: _build_belief(settings, f"The prior for {format_value(column)}, class {format_value(label)}")
            for label, settings in column_priors.items()
        }
        for column, column_priors in priors.items()
    }


def _build_belief(settings: Any, location: str) -> Belief:
    for key, value in validate_table(settings, location).items():
        if key not in get_field_names(Belief) and isinstance(value, dict):
            raise InputError(
                f"{location} has an unknown key, {format_value(key)}. {DOTTED_KEY_REMEDY.format('Sepal.Length')}"
            )
    check_known_keys(settings, get_field_names(Belief), location)
    check_dotted_keys(settings.get("shares"), location)
    try:
        return Belief(**settings)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
