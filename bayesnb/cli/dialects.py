"""Parsing options that are stored with a model and reused for new files."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bayesnb import BayesianNB, BayesNBWarning, InputError
from bayesnb.reading import Dialect, detect_legacy_encoding


def store_dialect(model: BayesianNB, path: Path, dialect: Dialect) -> None:
    """Store the training file's missing-value markers and any non-Unicode encoding in `model.notes_`."""
    model.notes_["missing"] = list(dialect.missing)
    if detected_encoding := detect_legacy_encoding(path):
        model.notes_["encoding"] = dialect.encoding or detected_encoding


def restore_dialect(model: BayesianNB, path: Path, dialect: Dialect) -> Dialect:
    """Extend `dialect` with the model's stored missing-value markers and, for a non-Unicode file, its encoding.

    The stored encoding takes precedence over detection, which is less reliable on a short file.
    """
    dialect = replace(dialect, missing=(*dialect.missing, *model.notes_.get("missing", ())))
    stored_encoding = model.notes_.get("encoding")
    if dialect.encoding or not stored_encoding or not (detected_encoding := detect_legacy_encoding(path)):
        return dialect
    if detected_encoding != stored_encoding:
        message = (
            f"{path.name} was read as {stored_encoding}, the encoding of the training file. "
            "If that is incorrect, specify --encoding."
        )
        warnings.warn(message, BayesNBWarning, stacklevel=1)
    return replace(dialect, encoding=stored_encoding)


@contextmanager
def annotate_encoding_errors(path: Path, dialect: Dialect) -> Iterator[None]:
    """Suggest --encoding in errors about columns, classes or levels, which an incorrect encoding can cause."""
    try:
        yield
    except InputError as error:
        is_name_error = re.search("column|class|level", str(error), re.IGNORECASE) and "--encoding" not in str(error)
        if is_name_error and (detected_encoding := detect_legacy_encoding(path)):
            remedy = (
                f"The file was read as {dialect.encoding or detected_encoding}; "
                "if that is incorrect, specify --encoding."
            )
            raise InputError(f"{error} {remedy}") from error
        raise
