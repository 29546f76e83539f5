"""A tool's parameters in the form that every API takes. The tool still checks its arguments against the original."""

from typing import Any

from pi_core.jsontext import encode

Schema = dict[str, Any]
# Anthropic, OpenAI and Bedrock refuse the whole request when one tool has such a keyword at its root.
_REFUSED = frozenset({"anyOf", "oneOf", "allOf", "not", "if", "then", "else", "enum", "const", "$ref"})
_LITERALS = ("const", "enum", "default", "examples")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_MAX_DEPTH = 16
# Bounds the work of combining lists, however often an extension's schema refers to them.
_MAX_REQUIRED = 64


def object_schema(schema: Schema) -> Schema:
    """A plain object. Alternatives at the root become all their properties, of which the common ones are required."""
    if _REFUSED.isdisjoint(schema):
        return {**schema, "type": "object", "properties": schema.get("properties") or {}}
    forms: dict[str, dict[bytes, Any]] = {}
    required = _gather(schema, schema, forms, {}, 0)
    properties = {
        name: next(iter(found.values())) if len(found) == 1 else {"anyOf": list(found.values())}
        for name, found in forms.items()
    }
    kept = {key: value for key, value in schema.items() if key not in _REFUSED}
    return kept | {"type": "object", "properties": properties, "required": [name for name in forms if name in required]}


def _gather(
    schema: Any, root: Schema, forms: dict[str, dict[bytes, Any]], followed: dict[str, set[str]], depth: int
) -> set[str]:
    """Add each form of each property to `forms`, and return the names that are always required."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return set()
    if isinstance(properties := schema.get("properties"), dict):
        for name, form in properties.items():
            forms.setdefault(name, {})[encode(form)] = form
    required = {name for name in _listed(schema.get("required")) if isinstance(name, str)}
    if isinstance(reference := schema.get("$ref"), str):
        # Followed once, as an extension's schema may refer to itself.
        if reference not in followed:
            followed[reference] = set()
            followed[reference] = _gather(_target(reference, root), root, forms, followed, depth + 1)
        required |= followed[reference]
    for keyword, combine in (("allOf", set.union), ("anyOf", set.intersection), ("oneOf", set.intersection)):
        if branches := _listed(schema.get(keyword)):
            required |= combine(*(_gather(branch, root, forms, followed, depth + 1) for branch in branches))
    for keyword in ("then", "else"):
        _gather(schema.get(keyword), root, forms, followed, depth + 1)
    return set(sorted(required)[:_MAX_REQUIRED])


def _target(reference: str, root: Schema) -> Any:
    """Only a reference into the schema itself is followed."""
    found: Any = root if reference.startswith("#/") else None
    for key in reference.split("/")[1:]:
        found = found.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def const_as_enum(schema: Any, *, by_name: bool = False) -> Any:
    """Gemini passes over `const`, and obeys an `enum` of one. With `by_name`, the keys are names and not keywords."""
    if isinstance(schema, list):
        return [const_as_enum(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if by_name:
        return {name: const_as_enum(item) for name, item in schema.items()}
    result = {
        key: item if key in _LITERALS else const_as_enum(item, by_name=key in _BY_NAME) for key, item in schema.items()
    }
    if "enum" not in result and type(result.get("const")) in (str, int, float):
        result["enum"] = [result.pop("const")]
    return result
