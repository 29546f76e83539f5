"""Elicitation: a server's form, put to the user one field at a time."""

import math
from typing import Any

from pi_sandbox.worker.mcp.connection import Json
from pi_sandbox.worker.ui import ExtensionUI

_MAX_FIELDS = 32


class _Dismissed(Exception):
    pass


async def fill_in(params: Json, ui: ExtensionUI) -> Json:
    schema = params.get("requestedSchema")
    fields = schema.get("properties") if isinstance(schema, dict) else None
    if not (isinstance(schema, dict) and isinstance(fields, dict)) or len(fields) > _MAX_FIELDS:
        return {"action": "decline"}
    if not await ui.confirm("Answer this server's question?", str(params.get("message"))[:4000]):
        return {"action": "decline"}
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    values = {}
    try:
        for name, field in fields.items():
            if isinstance(field, dict) and (value := await _ask(name, field, name in required, ui)) is not None:
                values[name] = value
    except _Dismissed:
        return {"action": "cancel"}
    return {"action": "accept", "content": values}


async def _ask(name: str, field: Json, required: bool, ui: ExtensionUI) -> Any:
    """None leaves the field out."""
    title = ": ".join(str(part)[:200] for part in (field.get("title") or name, field.get("description")) if part)
    default = field.get("default")
    if choices := _choices(field):
        ordered = sorted(choices, key=lambda label: choices[label] != default)
        return choices.get(_answer(await ui.select(title, ordered + ["Leave out"] * (not required))))
    while True:
        typed = _answer(await ui.input(title, "" if default is None else str(default)[:200])).strip()
        if not typed and (default is not None or not required):
            return default
        if typed and (value := _parse(typed, field.get("type"))) is not None:
            return value


def _choices(field: Json) -> dict[str, Any]:
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    if isinstance(titled := field.get("oneOf"), list):
        named = (one for one in titled[:100] if isinstance(one, dict) and "const" in one)
        return {str(one.get("title") or one["const"])[:200]: one["const"] for one in named}
    return {str(one)[:200]: one for one in field["enum"][:100]} if isinstance(field.get("enum"), list) else {}


def _parse(typed: str, kind: object) -> Any:
    try:
        if kind == "number":
            return float(typed) if math.isfinite(float(typed)) else None
        if kind == "integer":
            return int(typed) if len(typed) < 19 else None
    except ValueError:
        return None
    return [word.strip() for word in typed.split(",")] if kind == "array" else typed


def _answer(given: str | None) -> str:
    if given is None:
        raise _Dismissed
    return given
