"""The report's paragraph on interactions between columns."""

from bayesnb.estimator import BayesianNB
from bayesnb.inspection.interactions import find_interactions
from bayesnb.inspection.models import get_fit
from bayesnb.prediction.interactions import get_interactions
from bayesnb.report.conclusions import Conclusion
from bayesnb.utils.exceptions import format_value

MAX_LISTED_PAIRS = 3


def summarise_interactions(model: BayesianNB) -> Conclusion | None:
    """Name the strongest interactions, or return None if the model has no source for them."""
    if get_interactions(get_fit(model).posterior) is None:
        return None
    table = find_interactions(model)
    if table.empty:
        detail = "A weak interaction, or one of more than two columns, can still affect the predictions."
        return Conclusion("No pair of columns has a significant interaction.", detail, True)
    pairs = [
        f"{format_value(pair.column)} with {format_value(pair.other_column)} ({pair.gain:.3f})"
        for pair in table[:MAX_LISTED_PAIRS].itertuples()
    ]
    remainder = f"; and {len(table) - len(pairs):,} more" if len(table) > len(pairs) else ""
    detail = (
        f"These pairs interact, with the resulting reduction in log loss: {'; '.join(pairs)}{remainder}. "
        "The predictions allow for this, but a figure of one column alone does not show it."
    )
    return Conclusion("The effect of some columns depends on others.", detail, True)
