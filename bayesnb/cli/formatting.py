"""Human-readable formatting of predictions and small tables."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayesnb.cli.evidence import ITEM_SEPARATOR, WORD_EVIDENCE_COLUMN


def format_predictions(table: pd.DataFrame, X: pd.DataFrame, interval: float) -> Iterator[str]:
    """Yield lines with the values of each row of `X`, followed by its outputs in `table`."""
    for (_, inputs), (_, outputs) in zip(X.iterrows(), table.iterrows(), strict=True):
        row_text = ", ".join(f"{name} = {_format_scalar(value)}" for name, value in inputs.dropna().items())
        yield f"{row_text}  ->  {outputs['prediction']}"
        for name, output in outputs.drop("prediction").dropna().items():
            if name == WORD_EVIDENCE_COLUMN:
                yield from (f"    evidence of {word}" for word in output.split(ITEM_SEPARATOR))
            elif f"{name}_lower" in outputs:
                lower, upper = (outputs[f"{name}_{bound}"] for bound in ("lower", "upper"))
                title = f"P({name[2:]})" if name.startswith("p_") else name.replace("_", " of ", 1)
                yield f"    {title} = {output:.3f}, {interval:.0%} interval {lower:.3f} to {upper:.3f}"
            elif not name.endswith(("_lower", "_upper")):
                yield f"    {name.replace('_', ' ')}: {_format_scalar(output, 3)}"


def _format_scalar(value: Any, significant_digits: int = 12) -> str:
    return f"{value:.{significant_digits}g}" if isinstance(value, float) else str(value)


def format_table(table: pd.DataFrame) -> str:
    """Format a small table as aligned text, without its index."""
    return table.to_string(index=False, float_format=lambda value: _format_scalar(value, 3))
