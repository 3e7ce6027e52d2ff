"""The pairs of columns whose effects on the class don't add."""

import numpy as np
import pandas as pd

from bayesnb.inspection.models import get_fit
from bayesnb.prediction.interactions import get_interactions
from bayesnb.utils.exceptions import InputError


def find_interactions(model: object) -> pd.DataFrame:
    """List the pairs of columns in which one column's effect on the log odds depends on the other.

    Each pair is tested on the training rows, in quartiles and without adjustment for the remaining columns. It is
    listed if its corrected p-value is below 0.01 and its gain exceeds 0.005 nats. Predictions don't depend on this
    test, and also use interactions that are weaker or involve more columns.

    Parameters
    ----------
    model : BayesianNB
        A fitted model with the `partitions` source. It needs no training rows.

    Returns
    -------
    DataFrame
        With a row for each pair, from the strongest down: `column`, `other_column`, `gain` (the reduction in log loss
        from modelling the pair jointly, in nats per row) and `p_value` (with a Bonferroni correction).

    Examples
    --------
    >>> import numpy as np
    >>> from bayesnb import BayesianNB
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> model = BayesianNB(random_state=0).fit(X, X[:, 0] * X[:, 2] > 0)
    >>> find_interactions(model)[["column", "other_column"]].to_numpy().tolist()
    [['x0', 'x2']]
    """
    posterior = get_fit(model).posterior
    if (interactions := get_interactions(posterior)) is None:
        raise InputError(
            "This model has no partitions source, which finds the interactions. It requires dependence='learn', "
            "calibrate=True, at least 2 columns and 16 rows, and at most 87 classes in 2,000 rows."
        )
    columns, other_columns = np.array(posterior.schema.names, dtype=object)[interactions.column_pairs].T
    return pd.DataFrame(
        {"column": columns, "other_column": other_columns, "gain": interactions.gains, "p_value": interactions.p_values}
    )
