"""Distribution families of columns. To add one, subclass `Family` and `Block`, and register it in FAMILIES."""

from bayesnb.families.base import Family
from bayesnb.families.categorical import Categorical
from bayesnb.families.count import Count
from bayesnb.families.gaussian.family import Gaussian
from bayesnb.families.lognormal import Lognormal
from bayesnb.families.multinomial import Multinomial
from bayesnb.families.ordinal import Ordinal
from bayesnb.families.power import Power
from bayesnb.families.student_t import StudentT

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Gaussian, Lognormal, Power, StudentT, Count, Categorical, Ordinal, Multinomial)
}

# The default family for each column type, used when `families` does not specify one.
DEFAULT_NUMERIC_FAMILY: type[Family] = Gaussian
DEFAULT_CATEGORICAL_FAMILY: type[Family] = Categorical
DEFAULT_ORDINAL_FAMILY: type[Family] = Ordinal
DEFAULT_SPARSE_FAMILY: type[Family] = Multinomial
