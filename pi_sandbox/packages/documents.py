"""Checks a manifest, policy or grants file against its type, and says on which line it is wrong."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from pi_core.errors import UserError
from pi_core.files import unseen_space
from pi_core.text import one_line

T = TypeVar("T")
# msgspec does not say which values a key may have.
_REMEDIES = {
    "tool_access": 'Write "read-only", "workspace" or "full".',
    "on_failure": 'Write "stop" or "skip".',
    "version": "This pi-sandbox reads version 1. Upgrade it, or move the file away.",
}


class Document:
    def __init__(self, path: object, text: str) -> None:
        self.path = path
        self.text = text

    @classmethod
    def of_bytes(cls, path: object, data: bytes) -> "Document":
        return cls(path, data.decode("utf-8-sig", "replace"))

    def toml(self, shape: type[T]) -> T:
        import tomllib

        try:
            return self.convert(tomllib.loads(self.text), shape)
        except (ValueError, RecursionError) as error:
            cause, _, place = str(error).partition(" (at ")
            line = re.match(r"line (\d+)", place)
            number = int(line[1]) if line else self.text.rstrip().count("\n") + 1
            raise self._error_at(
                number, f"not valid TOML: {cause}. {unseen_space(self.text) or 'Correct it.'}"
            ) from None

    def json(self, shape: type[T]) -> T:
        import json

        try:
            return self.convert(json.loads(self.text), shape)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise self._error_at(getattr(error, "lineno", 1), f"not valid JSON: {cause}. Correct it.") from None

    def convert(self, value: Any, shape: type[T]) -> T:
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at ")
            keys = re.findall(r"\.([\w-]+)", place)
            if unknown := re.search(r"unknown field `(.*)`", cause):
                message = f"unknown key {unknown[1]!r}. Check its spelling and its section."
                raise self.error(message, *keys, unknown[1]) from None
            remedy = _REMEDIES.get(keys[-1] if keys else "", "Correct it.")
            raise self.error(f"{'.'.join(keys) or 'top level'}: {cause}. {remedy}", *keys) from None

    def each(self, values: Iterable[str], check: Callable[[str], T], *keys: str) -> list[T]:
        """The checked values of the list under `keys`. `check` raises UserError."""
        checked = []
        for value in values:
            try:
                checked.append(check(value))
            except UserError as error:
                raise self.error(str(error), *keys, value) from None
        return checked

    def error(self, message: str, *words: str) -> UserError:
        """An error on the line that is reached by finding each word in turn, outside comment lines."""
        text = re.sub(r"(?m)^[ \t]*#.*", "", self.text)
        position = len(text) - len(text.lstrip())
        for word in words:
            if found := re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])").search(text, position):
                position = found.start()
        return self._error_at(text.count("\n", 0, position) + 1, message)

    def _error_at(self, line: int, message: str) -> UserError:
        return UserError(f"{one_line(str(self.path), 1000)}:{line}: {one_line(message, 500)}")
