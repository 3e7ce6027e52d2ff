"""Validation of the `families` and `priors` parameters against the training table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bayesnb.data.numbers import Kind
from bayesnb.data.setting_keys import resolve_class_keys, resolve_column_keys
from bayesnb.families import DEFAULT_NUMERIC_FAMILY, FAMILIES
from bayesnb.families.base import Family
from bayesnb.families.input_families import INPUT_FAMILY_KINDS, MultiSelect
from bayesnb.priors.belief import Belief
from bayesnb.utils.arrays import Labels
from bayesnb.utils.exceptions import InputError, format_value, suggest_choice

AUTO = "auto"
WILDCARD_KEY = "*"  # in a `families` dict, applies to the columns that are not listed


@dataclass(frozen=True)
class FamilyRequest:
    """The parsed `families` parameter: family names by column, and a default for the remaining numeric columns."""

    named: dict[str, str]
    numeric: str = AUTO

    @classmethod
    def from_setting(cls, families: Any, column_names: Sequence[str]) -> FamilyRequest:
        """Parse and validate `families`, which is None, a family name or a dict."""
        if families is None:
            return cls({}, DEFAULT_NUMERIC_FAMILY.name)
        if isinstance(families, str):
            family = _resolve_family(families, "families")
            is_nominal = family is not None and family.kind == "level" and not family.has_ordered_levels
            applies_to_all_columns = is_nominal or families == MultiSelect.name or (family and family.is_joint)
            return cls(dict.fromkeys(column_names, families)) if applies_to_all_columns else cls({}, families)
        has_wildcard = isinstance(families, Mapping) and WILDCARD_KEY in families and WILDCARD_KEY not in column_names
        explicit_entries = (
            {name: family for name, family in families.items() if name != WILDCARD_KEY} if has_wildcard else families
        )
        family_names = resolve_column_keys(explicit_entries, column_names, "families")
        for name, family_name in family_names.items():
            _resolve_family(family_name, f"families[{format_value(name)}]")
        defaults = cls.from_setting(families[WILDCARD_KEY] if has_wildcard else AUTO, column_names)
        return cls(defaults.named | family_names, defaults.numeric)

    def get_requested_family(self, column_name: str) -> type[Family] | None:
        """Return the family that applies to the column if it is numeric, or None for automatic selection."""
        return FAMILIES.get(self.named.get(column_name, self.numeric))

    def get_declared_family(self, column_name: str) -> type[Family] | None:
        """Return the family set for this column specifically, ignoring the default for numeric columns."""
        return FAMILIES.get(self.named.get(column_name, AUTO))

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind that each declared column is parsed as. Ordinal columns are omitted: they can be text or numbers."""
        declared_families = ((name, self.get_declared_family(name)) for name in self.named)
        kinds = {name: family.kind for name, family in declared_families if family and not family.has_ordered_levels}
        return kinds | {name: kind for name, family in self.named.items() if (kind := INPUT_FAMILY_KINDS.get(family))}

    def get_vocabulary(self, column_names: Sequence[str]) -> tuple[str, ...]:
        """Return the columns in `column_names` that jointly form the multinomial."""
        return tuple(name for name in column_names if (family := self.get_declared_family(name)) and family.is_joint)


def _resolve_family(family_name: Any, parameter_name: str) -> type[Family] | None:
    """Return the family named `family_name`, or None for "auto" and the input families. Raise for other values."""
    if not isinstance(family_name, str) or family_name not in (AUTO, *FAMILIES, *INPUT_FAMILY_KINDS):
        raise InputError(
            f"{parameter_name} is {format_value(family_name)}, which is not a family. "
            f"{suggest_choice(family_name, [*FAMILIES, *INPUT_FAMILY_KINDS, AUTO])}"
        )
    return FAMILIES.get(family_name)


def read_beliefs(priors: Any, column_names: Sequence[str], classes: Labels) -> dict[str, dict[int, Belief]]:
    """Validate `priors`, and return its beliefs keyed by column name and class index."""
    beliefs: dict[str, dict[int, Belief]] = {}
    for name, column_priors in resolve_column_keys(priors or {}, column_names, "priors").items():
        parameter_name = f"priors[{format_value(name)}]"
        for class_index, belief in enumerate(resolve_class_keys(column_priors, classes, parameter_name)):
            if isinstance(belief, Belief):
                beliefs.setdefault(name, {})[class_index] = belief
            elif belief is not None:
                raise InputError(
                    f"{parameter_name}[{format_value(classes[class_index])}] must be a Belief, such as "
                    "Belief(mean=(168, 178)), or Belief(mean=pm.Normal.dist(173, 3)) for a PyMC distribution."
                )
    return beliefs


def check_belief(belief: Belief, family: Family, column_name: str, label: object) -> None:
    """Raise an InputError if `belief` sets a parameter that `family` lacks, or a mean outside its support."""
    prefix = f"The belief about column {format_value(column_name)}, class {format_value(label)},"
    if unsupported := belief.get_arguments().keys() - set(family.belief_fields):
        raise InputError(
            f"{prefix} sets {' and '.join(sorted(unsupported))}, but a {family.name} column takes "
            f"{' or '.join(family.belief_fields) or 'none'}. Change the belief, or set another family for the column."
        )
    if family.has_positive_mean and isinstance(belief.mean, tuple) and belief.mean[0] <= 0:
        raise InputError(f"{prefix} has mean={belief.mean}, but a {family.name} column's mean must be above 0.")
