"""Adds to msgspec's errors what a person needs in order to correct a file: which entry, and which values will do."""

import re
from typing import Any

import msgspec
from msgspec import inspect

_STEP = re.compile(r"\.([^.\[]+)|\[(\d+|\.\.\.)\]")
_MAX_TRIED = 200


def explained(error: msgspec.ValidationError, value: Any, shape: Any) -> str:
    """For an error of `msgspec.convert(value, shape)`. It ends with the remedy."""
    cause, _, place = str(error).partition(" - at `$")
    info: inspect.Type | None = inspect.type_info(shape)
    path, here = "", value
    for name, index in _STEP.findall(place.removesuffix("`")):
        if index == "...":
            name = _faulty_key(here, value, shape, str(error))
        if name:
            path, here = f"{path}.{name}", here.get(name) if isinstance(here, dict) else None
        else:
            path, here = f"{path}[{index}]", here[int(index)] if isinstance(here, list) and index != "..." else None
        info = _inside(info, name if not index else None)
    words = [str(word) for one in _alternatives(info) if isinstance(one, inspect.LiteralType) for word in one.values]
    remedy = f"Write one of: {', '.join(words)}." if words else "Correct it."
    return f"{cause} at {path.removeprefix('.')}. {remedy}" if path else f"{cause}. {remedy}"


def _faulty_key(table: Any, value: Any, shape: Any, error: str) -> str:
    """msgspec does not name it, so each entry is tried alone."""
    if not isinstance(table, dict):
        return ""
    entries = dict(table)
    try:
        for key in list(entries)[:_MAX_TRIED]:
            table.clear()
            table[key] = entries[key]
            try:
                msgspec.convert(value, shape)
            except msgspec.ValidationError as again:
                if str(again) == error:
                    return str(key)
        return ""
    finally:
        table.clear()
        table.update(entries)


def _alternatives(info: inspect.Type | None) -> list[inspect.Type]:
    return list(info.types) if isinstance(info, inspect.UnionType) else [info] if info else []


def _inside(info: inspect.Type | None, field: str | None) -> inspect.Type | None:
    """The type of a field, or with none, of an item."""
    for one in _alternatives(info):
        if field and isinstance(one, inspect.StructType | inspect.TypedDictType):
            return next((each.type for each in one.fields if each.encode_name == field), None)
        if not field and isinstance(one, inspect.DictType | inspect.CollectionType):
            return one.value_type if isinstance(one, inspect.DictType) else one.item_type
    return None
