"""Reads an event that the strict decoder refused, where its meaning is plain all the same."""

import json
import math
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from pi_core import jsontext

_type_info = cache(inspect.type_info)
_CONTAINERS = (inspect.ListType, inspect.VarTupleType)


class LenientDecoder:
    """For one stream, as a character may be split over two events."""

    def __init__(self, event_type: Any) -> None:
        self._type = event_type
        # The first half of a surrogate pair, by the place of the text that ended with it.
        self._halves: dict[tuple[str, ...], str] = {}

    def decode(self, data: bytes) -> Any:
        """Raises ValueError or RecursionError."""
        value = self._paired(json.loads(data.decode(errors="replace"), strict=False), ())
        return msgspec.convert(_fitted(jsontext.portable(value), _type_info(self._type)), self._type)

    def _paired(self, value: Any, place: tuple[str, ...]) -> Any:
        """Servers that count in UTF-16 cut an emoji in two. Hold its first half back until the second has come."""
        if isinstance(value, dict):
            return {key: self._paired(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._paired(item, place) for item in value]
        if isinstance(value, str) and value:
            half = self._halves.pop(place, "")
            if "\udc00" <= value[0] <= "\udfff":
                value = half + value
            if "\ud800" <= value[-1] <= "\udbff":
                value, self._halves[place] = value[:-1], value[-1]
        return value


def _whole_number(value: Any) -> int | None:
    """A count, also when it is written as 10.0 or "10"."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return round(number) if math.isfinite(number) else None


def _fitted(value: Any, expected: inspect.Type, name: str = "") -> Any:
    """The value with numbers and text turned into whichever is expected. Other mismatches are left to be refused."""
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    for option in options:
        match option, value:
            case (inspect.AnyType(), _) | (inspect.DictType(), dict()) | (inspect.StrType(), str()):
                return value
            case inspect.StructType(fields=fields), dict():
                known = [field for field in fields if field.encode_name in value]
                return {f.encode_name: _fitted(value[f.encode_name], f.type, f.name) for f in known}
            case _, list() if isinstance(option, _CONTAINERS):
                return [_fitted(item, option.item_type) for item in value]
            case (inspect.FloatType(), int() | float()) | (inspect.BoolType(), bool()):
                return value
            case inspect.IntType(), _:
                return _whole_number(value)
            # A server that parses each token as JSON sends the word "false" so. Elsewhere it means "none".
            case inspect.StrType(), int() | float() if value is not False or name in ("content", "text", "delta"):
                return json.dumps(value)
    # An empty value of the wrong kind, such as PHP's [] for {}, says nothing.
    return value or None
