"""Arrays of draws as DataArrays, with the user's row, class and column labels as coordinates."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesnb.prediction import probabilities
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.utils.arrays import Floats, Labels
from bayesnb.utils.limits import check_draw_limit


def label_draw_axes(draws: Floats, chain_count: int, name: str, labels_by_dim: dict[str, Any]) -> xr.DataArray:
    """Convert a (..., draw) array to a labelled (chain, draw, ...) DataArray."""
    values = np.moveaxis(draws, -1, 0).reshape(chain_count, -1, *draws.shape[:-1])
    coords = {"chain": np.arange(chain_count), "draw": np.arange(values.shape[1])}
    coords |= {
        dim: np.asarray(labels.to_flat_index() if isinstance(labels, pd.Index) else labels)
        for dim, labels in labels_by_dim.items()
    }
    return xr.DataArray(values, coords, list(coords), name)


def build_probability_draws(posterior: Posterior, encoded: EncodedTable, classes: Labels) -> xr.DataArray:
    """Compute the class probabilities as a (chain, draw, row, class) DataArray."""
    check_draw_limit("The result", len(encoded.rows) * posterior.log_proportion.size, "Pass fewer rows at a time")
    draws = posterior.reduce_logits(encoded.rows, probabilities.compute_draws)
    return label_draw_axes(draws, posterior.chains, "probability", {"row": encoded.index, "class": classes})
