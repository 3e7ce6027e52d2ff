"""The pairs of columns that interact in a fitted model."""

from collections import defaultdict

import pandas as pd

from bayesnb.prediction.posterior import Posterior
from bayesnb.sources.protocols import Interactions, SupportsInteractions

MAX_LISTED_COLUMNS = 3


def get_interactions(posterior: Posterior) -> Interactions | None:
    """Return the interactions, or None if no active source models them."""
    sources = (source for source in posterior.active_sources if isinstance(source, SupportsInteractions))
    return next((source.interactions for source in sources), None)


def describe_interacting_columns(posterior: Posterior, names: list[str]) -> pd.Categorical:
    """Return, for each of `names`, the columns with which it interacts most, joined by commas."""
    interacting_names, column_names = defaultdict(list), posterior.schema.names
    if interactions := get_interactions(posterior):
        for first, second in interactions.column_pairs:
            interacting_names[column_names[first]].append(column_names[second])
            interacting_names[column_names[second]].append(column_names[first])
    return pd.Categorical([", ".join(interacting_names.get(name, [])[:MAX_LISTED_COLUMNS]) for name in names])
