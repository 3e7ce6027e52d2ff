"""Detection of multi-select answers, and their encoding as one indicator for each option."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bayesnb.data.parsing import Levels, normalise_level
from bayesnb.families.input_families import MultiSelect
from bayesnb.utils.arrays import Floats

# In order of precedence. Commas are last, because options that contain one are joined by another separator.
SEPARATORS = ";；|┋、,，"
MAX_OPTIONS = 200  # the most frequent ones are retained
MIN_RECURRING_FRACTION = 0.7  # of the listed options that also occur in another answer; free text has far fewer
MIN_MOVING_FRACTION = 0.25  # of the recurring options that come first in one answer and later in another


def find_separators(answers: Sequence[str]) -> MultiSelect:
    """Return the family that splits at the separator of `answers`, and at any separator that they do not contain."""
    answer_counts = {separator: sum(separator in answer for answer in answers) for separator in SEPARATORS}
    max_count = max(answer_counts.values())
    # A semicolon in a single written-in answer is no separator.
    primary = next(separator for separator, count in answer_counts.items() if count >= max_count / 3)
    return MultiSelect(primary + "".join(separator for separator, count in answer_counts.items() if not count))


def are_multi_select(answers: Levels) -> bool:
    """Return whether the distinct strings `answers` are combinations from one list of options.

    Free text has no recurring options. In an address, each part keeps its position and determines the later parts.

    >>> are_multi_select(("Bus", "Bus, Car", "Car", "Car, Tram")), are_multi_select(("Bern, CH", "Chur, CH", "CH"))
    (True, False)
    """
    if set(SEPARATORS).isdisjoint("".join(answers)):
        return False
    family = find_separators(answers)
    selections = {tuple(map(normalise_level, family.split_answer(answer))) for answer in answers} - {()}
    answer_counts = Counter(option for selection in selections for option in set(selection))
    recurring = {option for option, count in answer_counts.items() if count > 1}
    if not recurring or len(recurring) > MAX_OPTIONS:
        return False
    leading_counts = Counter(selection[0] for selection in selections)
    moving = {option for selection in selections for option in selection[1:] if option in leading_counts}
    return (
        sum(answer_counts[option] for option in recurring) >= MIN_RECURRING_FRACTION * answer_counts.total()
        and len(moving) >= MIN_MOVING_FRACTION * len(recurring)
        and sum(count for count in leading_counts.values() if count > 1) >= len(selections) / 2
    )


def collect_options(family: MultiSelect, answers: Levels) -> Levels:
    """Return the sorted options of `answers`. Spellings that differ only in letter case are one option."""
    spellings = Counter(option for answer in answers for option in family.split_answer(answer))
    options: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        options.setdefault(normalise_level(spelling), spelling)
    return tuple(sorted(list(options.values())[:MAX_OPTIONS]))


def encode_answers(family: MultiSelect, answers: Levels, options: Levels) -> tuple[Floats, list[str]]:
    """Return (answer, option) indicators, and one option of each answer: one that is not in `options`, if it has any.

    The indicators of an answer without any known option are NaN.
    """
    index_by_key = {normalise_level(option): index for index, option in enumerate(options)}
    indicators, examples = np.zeros((len(answers), len(options))), []
    for answer, answer_indicators in zip(answers, indicators, strict=True):
        listed = {normalise_level(option): option for option in family.split_answer(answer)}
        answer_indicators[[index_by_key[key] for key in listed if key in index_by_key]] = 1
        unseen = [option for key, option in listed.items() if key not in index_by_key]
        examples.append([*unseen, *listed.values(), answer][0])
    indicators[~indicators.any(axis=1)] = np.nan
    return indicators, examples


def decode_answers(family: MultiSelect, indicators: Floats, options: Levels) -> list[str | None]:
    """Return the answer for each row of the (row, option) `indicators`, or None if it is missing."""
    option_array, separator = np.array(options, dtype=object), f"{family.separators[0]} "
    return [None if np.isnan(row).all() else separator.join(option_array[row == 1]) for row in indicators]
