"""Pickling without derived state."""

from functools import cached_property
from typing import Any


class OmitsCachedProperties:
    """A base class whose pickles omit the cached properties, which can be several times larger than the fields."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
