"""Bag-of-words counts of free text, over a vocabulary stored as a list of strings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pandas as pd
from scipy import sparse

from bayesnb.data.validation import convert_to_frame
from bayesnb.utils.exceptions import InputError, format_value, suggest_choice
from bayesnb.utils.limits import MAX_COLUMNS

# Japanese kana and Chinese characters, which are written without spaces between words.
CJK_RANGES = "\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# \w does not match accents or the vowel signs of Indic scripts, so they would otherwise split words.
COMBINING_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark).startswith("M"))
# The out-of-vocabulary token. The tokeniser cannot produce it, so it adds no evidence, but novelty uses its count.
OTHER_WORDS = "(new words)"
TOKEN_PATTERN = re.compile(rf"([{CJK_RANGES}]+)|((?:[^\W{CJK_RANGES}]|[{COMBINING_MARKS}]){{2,}})")


@dataclass(frozen=True)
class TextColumn:
    """A free-text column and its vocabulary. The fields are built-in types, so that `notes_` can store them.

    >>> table = pd.DataFrame({"review": ["good tea", "bad"], "stars": [5, 1]})
    >>> list(TextColumn("review", build_vocabulary(table["review"]), alone=False).counted(table))
    ['stars', 'review: bad', 'review: good', 'review: tea', 'review: (new words)']
    """

    column: str
    vocabulary: list[str]
    alone: bool  # whether this was the only column of the training table

    @classmethod
    def from_table(cls, X: Any, column: str) -> TextColumn:
        """Build the vocabulary of `X[column]`."""
        frame = _validate_text_frame(X, column)
        is_only_column = frame.shape[1] == 1
        return cls(
            column, build_vocabulary(frame[column], None if is_only_column else MAX_COLUMNS // 2), is_only_column
        )

    @property
    def words(self) -> dict[str, str]:
        """Each word, keyed by the name of its count column in the model."""
        if self.alone:
            return {f"x{index}": word for index, word in enumerate(self.vocabulary)}
        return {f"{self.column}: {word}": word for word in self.vocabulary}

    @property
    def families(self) -> dict[str, str]:
        """The `families` entries that the count columns require. A sparse matrix requires none."""
        return {} if self.alone else dict.fromkeys(self.words, "multinomial")

    def counted(self, X: Any) -> sparse.csr_array | pd.DataFrame:
        """Replace the text column of X by its word counts.

        Return a sparse (row, word) matrix if `alone` is true, and otherwise X with one sparse column per word.
        """
        frame = _validate_text_frame(X, self.column)
        counts = count_words(frame[self.column], self.vocabulary)
        if self.alone:
            return counts
        # pandas fills the unstored entries of an integer matrix with 0, but those of a float matrix with NaN.
        count_frame = pd.DataFrame.sparse.from_spmatrix(counts.astype(int), frame.index, list(self.words))
        return pd.concat([frame.drop(columns=self.column), count_frame], axis=1)


def tokenise_text(text: str) -> Iterator[str]:
    """Yield lower-case words of at least two characters, and character unigrams and bigrams of Chinese and Japanese.

    >>> list(tokenise_text("A GOOD phone, 很好用"))
    ['good', 'phone', '很', '好', '用', '很好', '好用']
    """
    for characters, word in TOKEN_PATTERN.findall(unicodedata.normalize("NFKC", text).lower()):
        if word:
            yield word
        yield from characters
        yield from map("".join, pairwise(characters))


def build_vocabulary(texts: Iterable[object], max_words: int | None = None) -> list[str]:
    """Return the `max_words` most frequent words (by default all), sorted, and then the out-of-vocabulary token."""
    counts = Counter(word for text in _convert_to_strings(texts) for word in tokenise_text(text))
    vocabulary = sorted(word for word, _ in counts.most_common(max_words))
    if not vocabulary:
        raise InputError("The texts contain no words of two letters or more. Check that this is the text column.")
    return [*vocabulary, OTHER_WORDS]


def count_words(texts: Iterable[object], vocabulary: Sequence[str]) -> sparse.csr_array:
    """Return (text, word) counts over a vocabulary from `build_vocabulary`. A missing text counts as empty.

    >>> count_words(["good, good tea", None], build_vocabulary(["good", "bad"])).toarray().tolist()
    [[0.0, 2.0, 1.0], [0.0, 0.0, 0.0]]
    """
    from sklearn.feature_extraction.text import CountVectorizer  # deferred: it imports scipy.stats, which is slow

    known_words = set(vocabulary)

    def analyse_text(text: str) -> list[str]:
        return [word if word in known_words else OTHER_WORDS for word in tokenise_text(text)]

    vectoriser = CountVectorizer(analyzer=analyse_text, vocabulary=vocabulary, dtype=float)
    return sparse.csr_array(vectoriser.transform(_convert_to_strings(texts)))


def _validate_text_frame(X: Any, column: str) -> pd.DataFrame:
    """Return X as a DataFrame, after checking that it has `column`."""
    frame, _ = convert_to_frame(X)
    if column not in frame:
        raise InputError(f"The table lacks the column of text, {format_value(column)}. {suggest_choice(column, frame)}")
    return frame


def _convert_to_strings(texts: Iterable[object]) -> Iterator[str]:
    return ("" if pd.isna(text) else str(text) for text in texts)
