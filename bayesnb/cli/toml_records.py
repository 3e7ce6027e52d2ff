"""Validation of TOML tables and conversion to dataclasses. `location` identifies the table in error messages."""

import tomllib
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args, get_origin

from bayesnb.utils.exceptions import InputError, format_value, suggest_choice

type TomlTable = dict[str, Any]
DOTTED_KEY_REMEDY = 'TOML parses dotted keys as nested tables, so put the name in quotes, as in "{}".'
TYPE_NAMES = {
    str: "a string",
    Path: "a file path",
    bool: "true or false",
    float: "a number",
    int: "an integer",
    list: "an array",
    dict: "a TOML table",
    tuple: "an array",
}


def parse_toml(text: str, location: str) -> TomlTable:
    """Parse `text` as TOML, raising `InputError` on a syntax error."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{location} is not valid TOML: {error}. Non-ASCII keys must be quoted.") from None


def validate_table(value: Any, location: str) -> TomlTable:
    """Return `value` if it is a TOML table, and otherwise raise `InputError`."""
    if not isinstance(value, dict):
        raise InputError(f"{location} must be a TOML table of keys and values; got {format_value(value)}.")
    return value


def get_field_names(record_type: type) -> list[str]:
    """Return the field names of a dataclass."""
    return [field.name for field in fields(record_type)]


def check_known_keys(table: TomlTable, known_keys: Collection[str], location: str) -> None:
    """Raise `InputError` if `table` has a key that is not in `known_keys`."""
    for key in table:
        if key not in known_keys:
            raise InputError(f"{location} has an unknown key, {format_value(key)}. {suggest_choice(key, known_keys)}")


def check_dotted_keys(table: Any, location: str) -> None:
    """Reject nested tables in a table of scalars. They result from unquoted dotted keys such as Sepal.Length."""
    for name, value in table.items() if isinstance(table, dict) else ():
        if isinstance(value, dict) and value:
            dotted_key = f"{name}.{next(iter(value))}"
            raise InputError(f"{location} has the unquoted key {dotted_key}. {DOTTED_KEY_REMEDY.format(dotted_key)}")


def parse_record[Record](record_type: type[Record], table: TomlTable, location: str, base_directory: Path) -> Record:
    """Build a dataclass from `table`, checking the field types and resolving paths against `base_directory`."""
    check_known_keys(table, get_field_names(record_type), location)
    field_values = {}
    for key, value in table.items():
        annotation: Any = record_type.__annotations__[key]
        origin = get_origin(annotation)
        types = (origin,) if origin in (list, dict, tuple) else get_args(annotation) or (annotation,)
        if Path in types and isinstance(value, str):
            value = base_directory / value
        if annotation is not Any and not isinstance(value, (*types, int) if float in types else types):
            raise InputError(f"{location}: {key} must be {TYPE_NAMES[types[0]]}; got {format_value(value)}.")
        field_values[key] = value
    return record_type(**field_values)


def parse_records[Record](record_type: type[Record], value: Any, location: str, base_directory: Path) -> list[Record]:
    """Build a list of dataclasses from an array of tables or from a single table."""
    tables = value if isinstance(value, list) else [value]
    return [parse_record(record_type, validate_table(table, location), location, base_directory) for table in tables]
