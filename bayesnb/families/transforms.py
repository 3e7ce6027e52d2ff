"""The families' transforms, vectorised over many columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

import numpy as np

from bayesnb.families.base import Family
from bayesnb.families.common import set_elements
from bayesnb.priors.hyperpriors import Tensor
from bayesnb.utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class ColumnTransforms:
    """The transforms of a sequence of columns. Methods take arrays whose last axis indexes those columns."""

    # by family type: the column indices, and a family with array-valued fields
    family_groups: tuple[tuple[Ints, Family], ...]

    @classmethod
    def from_families(cls, families: Sequence[Family]) -> ColumnTransforms:
        indices_by_type: dict[type[Family], list[int]] = defaultdict(list)
        for index, family in enumerate(families):
            indices_by_type[type(family)].append(index)
        family_groups = []
        for family_type, indices in indices_by_type.items():
            field_values = [
                [getattr(families[index], field.name) for index in indices] for field in fields(family_type)
            ]
            family_groups.append((np.array(indices), family_type(*map(np.array, field_values))))
        return cls(tuple(family_groups))

    @property
    def transformed_groups(self) -> list[tuple[Ints, Family]]:
        """The family groups whose transform is not the identity."""
        return [
            (indices, family)
            for indices, family in self.family_groups
            if type(family).transform is not Family.transform
        ]

    def transform(self, values: Floats) -> Floats:
        transformed = np.array(values, dtype=float)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # values outside the support become NaN
            for indices, family in self.transformed_groups:
                transformed[..., indices] = family.transform(values[..., indices])
        return transformed

    def inverse_transform(self, transformed: Tensor) -> Tensor:
        values = transformed.copy()
        with np.errstate(over="ignore"):
            for indices, family in self.transformed_groups:
                values = set_elements(values, np.s_[..., indices], family.inverse_transform(transformed[..., indices]))
        return values

    def compute_log_jacobian(self, values: Floats) -> Floats:
        log_jacobians = np.zeros(values.shape)
        for indices, family in self.transformed_groups:
            log_jacobians[..., indices] = family.compute_log_jacobian(values[..., indices])
        return log_jacobians

    def is_outside_support(self, values: Floats) -> Bools:
        is_outside = np.zeros(values.shape, dtype=bool)
        for indices, family in self.family_groups:
            if type(family).is_outside_support is not Family.is_outside_support:
                is_outside[..., indices] = family.is_outside_support(values[..., indices])
        return is_outside


def split_family_by_column(family: Family, column_indices: Ints) -> list[Family]:
    """Split a family with array-valued fields into one family for each of `column_indices`."""
    field_values = [np.asarray(array)[column_indices].tolist() for array in astuple(family)]
    return (
        [type(family)(*arguments) for arguments in zip(*field_values, strict=True)]
        if field_values
        else [family] * len(column_indices)
    )
