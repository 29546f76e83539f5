"""Notices when an extension looks at a value that is missing from its copy of the settings, as it may be a rule."""

import json
from collections.abc import Callable
from functools import wraps
from typing import Any

from pi_sandbox.wire.calls import WITHHELD


class _Incomplete(dict[str, Any]):
    """An object of the settings that lacks the values of some keys, or part of them."""

    def __init__(self, values: dict[str, Any], need: Callable[[str], None]) -> None:
        super().__init__(values)
        self.need = need
        # For each such key, the top-level setting that it is part of.
        self.lacking: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _watching(name: str, takes_key: bool) -> Callable[..., Any]:
    def method(self: _Incomplete, /, *args: Any, **kwargs: Any) -> Any:
        for key, setting in self.lacking.items():
            if not takes_key or args[:1] == (key,):
                self.need(setting)
        return getattr(dict, name)(self, *args, **kwargs)

    return method


_BY_KEY = ("__getitem__", "__contains__", "get", "pop", "setdefault")
for _name in (*_BY_KEY, "__iter__", "__len__", "__or__", "__ror__", "keys", "values", "items", "copy"):
    setattr(_Incomplete, _name, _watching(_name, _name in _BY_KEY))


def watch_settings(need: Callable[[str], None]) -> None:
    """`need` is called with the name of the top-level setting."""
    decode = json.JSONDecoder.decode

    def mark(holder: Any, keys: list[Any], setting: str) -> Any:
        key, *rest = keys
        if rest:
            inner = dict.__getitem__(holder, key) if isinstance(holder, dict) else holder[key]
            holder[key] = mark(inner, rest, setting)
            return holder
        holder = holder if isinstance(holder, _Incomplete) else _Incomplete(holder, need)
        holder.lacking[key] = setting
        return holder

    @wraps(decode)
    def watched(*args: Any, **kwargs: Any) -> Any:
        value = decode(*args, **kwargs)
        for keys in value.pop(WITHHELD, ()) if isinstance(value, dict) else ():
            try:
                value = mark(value, keys, keys[0])
            except (LookupError, TypeError, ValueError):  # An `object_hook` has changed the shape.
                need(keys[0])
        return value

    json.JSONDecoder.decode = watched  # type: ignore[method-assign]
