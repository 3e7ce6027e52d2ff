"""The types of source that a fit includes."""

from bayesnb.sources.base import Source
from bayesnb.sources.covariance.source import CovarianceSource
from bayesnb.sources.multinomial.source import MultinomialSource
from bayesnb.sources.naive.source import NaiveSource
from bayesnb.sources.partitions.source import PartitionSource

BASE_TYPE = "naive"  # the base of every fit, whose block posteriors the remaining sources may use

# In the order of fitting. The keys identify each type's statistics in a saved file.
SOURCE_TYPES: dict[str, type[Source]] = {
    BASE_TYPE: NaiveSource,
    "covariance": CovarianceSource,
    "multinomial": MultinomialSource,
    "partitions": PartitionSource,
}
