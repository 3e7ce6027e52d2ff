"""The family that routes columns of word counts to the multinomial source."""

from dataclasses import dataclass

from bayesnb.families.base import Family


@dataclass(frozen=True)
class Multinomial(Family):
    """The family of word count columns, which are modelled jointly."""

    name = "multinomial"
    is_joint = True
