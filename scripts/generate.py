"""Writes the typing of `pi.on` and the two reference pages from the tables and docstrings in the code.

Run `python scripts/generate.py` after changing an event or an API member. With --check it only compares.
"""

import inspect
import re
import sys
import types
import typing
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import fields

from pi_core.events import RULES, BeforeProviderRequestEvent, InjectedMessage, Rule
from pi_core.tool import ToolResult
from pi_sandbox.worker import api, context, public, signals, ui

ROOT = Path(__file__).parents[1]
NOTICE = "Written by scripts/generate.py."
MARK = f"<!-- {NOTICE} Edit only above this line. -->\n"

# The permissions that each result needs, if any. The checks themselves are in pi_sandbox/host/extension/effects.py.
NEEDS = {
    "project_trust": "",
    "resources_discover": "`steer`, except for themes. A path must be the project's, its own, or one it may read.",
    "input": '`steer`, except for "continue".',
    "before_agent_start": "`steer`.",
    "message_end": "`steer`, and `rewrite` to change tool calls. The role must stay.",
    "context": "`steer`.",
    "before_provider_headers": "`provider`. None removes a header.",
    "before_provider_request": "`provider`; also `control` for the model, `tools` for tools and `steer` for any text.",
    "tool_call": "`rewrite` to change `input`, and `control` for `terminate`.",
    "tool_result": "`steer`.",
    "session_before_switch": "",
    "session_before_fork": "",
    "session_before_compact": "`steer` for a summary.",
    "session_before_tree": "`steer` for a summary or instructions.",
    "user_bash": "`rewrite` for a `result`.",
}
UNIONS = {
    "Messages": ["Message"],
    "Content": ["Content", "AssistantContent"],
    "Session entries": ["Entry"],
    "Streaming updates": ["Update"],
}
OBJECTS = {
    "pi": api.ExtensionAPI,
    "pi.events": api.EventBus,
    "ctx": context.ExtensionContext,
    "ctx.ui": ui.ExtensionUI,
    "ctx.session_manager": context.SessionReader,
    "ctx.signal": signals.AbortSignal,
    "A tool's ctx": context.ToolContext,
    "view": ui.View,
}


def is_struct(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, msgspec.Struct)


def spell(hint: Any, struct: typing.Callable[[type], str], wide: bool = False) -> str:
    """A type as source. `wide` gives the read-only containers, which accept narrower items."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return f"Literal[{', '.join(msgspec.json.encode(value).decode() for value in arguments)}]"
    parts = [spell(argument, struct, wide) for argument in arguments if argument is not msgspec.UnsetType]
    if origin in (typing.Union, types.UnionType):
        return " | ".join(parts)
    if origin:
        name = {list: "Sequence", dict: "Mapping"}[origin] if wide else origin.__name__
        return f"{name}[{', '.join(parts)}]"
    return struct(hint) if is_struct(hint) else {type(None): "None", ...: "..."}.get(hint) or hint.__name__


# The typing.


def return_name(rule: Rule) -> str:
    return rule.event.__name__.removesuffix("Event") + "Return" if rule.result else "None"


def returns_module() -> str:
    dicts: dict[type, str] = {}

    def either(kind: Any) -> str:
        name = kind.__name__
        if kind not in dicts:
            config = kind.__struct_config__
            lines = [f'{config.tag_field}: Required[Literal["{config.tag}"]]'] if config.tag else []
            for field in fields(kind):
                hint = spell(field.type, either, wide=True)
                lines.append(f"{field.name}: {f'Required[{hint}]' if field.required else hint}")
            dicts[kind] = f"class {name}Dict(TypedDict, total=False):\n" + "".join(f"    {line}\n" for line in lines)
        return f"{kind.__module__.rpartition('.')[2]}.{name} | {name}Dict"

    aliases = {"ToolReturn": f"str | {either(ToolResult)} | None"}
    either(InjectedMessage)
    for rule in RULES.values():
        if rule.result:
            body = "dict[str, Any]" if rule.event is BeforeProviderRequestEvent else either(rule.result)
            aliases[return_name(rule)] = f"{body} | None"
    typed = "from collections.abc import Mapping, Sequence\nfrom typing import Literal, Required, TypedDict\n\n"
    typed += "from pi_core import events, messages, tool\n\n" + "\n".join(dicts.values()) + "\n"
    typed += "".join(f"{name} = {value}\n" for name, value in aliases.items())
    return (
        f'"""What handlers may return, for type checkers. {NOTICE}"""\n\n# ruff: noqa: E501\n# fmt: off\n\n'
        f"from typing import TYPE_CHECKING, Any\n\nif TYPE_CHECKING:\n{indented(typed, 1)}else:\n"
        + "".join(f"    {name} = Any\n" for name in aliases)
    )


def subscribing_stub() -> str:
    overloads = ""
    for name, rule in RULES.items():
        result = f"r.{return_name(rule)}" if rule.result else "None"
        kinds = f"[e.{rule.event.__name__}, {result}]"
        for rest in (f") -> _Decorator{kinds}", f", handler: _Handler{kinds}) -> _Handler{kinds}"):
            overloads += f'@overload\ndef on(self, event: Literal["{name}"]{rest}: ...\n'
    return f"""# `pi.on`, typed for each event. {NOTICE}

# mypy: disable-error-code="performance-limit"
# ruff: noqa: E501
# fmt: off

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeAlias, TypeVar, overload

from pi_core import events as e
from pi_sandbox.worker import returns as r
from pi_sandbox.worker.context import ExtensionContext

_E = TypeVar("_E")
_R = TypeVar("_R")
_Handler: TypeAlias = Callable[[_E, ExtensionContext], _R | Awaitable[_R]]
_Decorator: TypeAlias = Callable[[_Handler[_E, _R]], _Handler[_E, _R]]

class Subscribing:
    def _subscribe(self, event: str, handler: Callable[..., Any]) -> None: ...
{indented(overloads, 1)}"""


def indented(text: str, depth: int) -> str:
    return "".join("    " * depth + line if line.strip() else line for line in text.splitlines(keepends=True))


# The reference pages.


def summary(documented: Any) -> str:
    return " ".join(documented.__doc__.split())


def fields_of(kind: Any, shared: Collection[str] = ()) -> str:
    return ", ".join(f"`{one.name}: {shown(one.type)}`" for one in fields(kind) if one.name not in shared)


def shown(hint: Any) -> str:
    text = spell(hint, lambda kind: kind.__name__)
    for alias in ("Message", "Entry", "Update", "AssistantContent", "Content"):
        text = text.replace(spell(getattr(public, alias), lambda kind: kind.__name__), alias)
    return re.sub(r"Literal\[(.*?)\]", lambda match: match[1].replace(", ", " | "), text)


def type_item(kind: Any, shared: Collection[str] = ()) -> str:
    tag, listed = kind.__struct_config__.tag, fields_of(kind, shared)
    label = f' (`"{tag}"`)' if tag and tag not in RULES else ""
    return f"- `{kind.__name__}`{label}{': ' if listed else ''}{listed}\n"


def event_section(name: str, rule: Rule) -> str:
    text = f"\n### {name}\n\n{summary(rule.event)}\n\n{type_item(rule.event)}"
    if rule.result and rule.event is not BeforeProviderRequestEvent:
        text += type_item(rule.result)
    if rule.result and NEEDS[name]:
        text += f"- Needs {NEEDS[name]}\n"
    if rule.in_place:
        text += f"- Can change in place: {', '.join(f'`{field}`' for field in rule.in_place)}\n"
    return text


def events_page() -> str:
    page = "\n## All events\n" + "".join(event_section(name, rule) for name, rule in RULES.items())
    page += "\n## Data types\n"
    described = {kind for rule in RULES.values() for kind in (rule.event, rule.result)}
    for title, aliases in UNIONS.items():
        kinds = list(dict.fromkeys(kind for alias in aliases for kind in typing.get_args(getattr(public, alias))))
        first = kinds[0]
        shared = set(first.__struct_fields__).intersection(*(kind.__struct_fields__ for kind in kinds))
        common = f" Each has {fields_of(first, set(first.__struct_fields__) - shared)}." if shared else ""
        page += f"\n### {title}\n\nTest `{first.__struct_config__.tag_field}` to narrow "
        page += f"{' or '.join(f'`{alias}`' for alias in aliases)}.{common}\n\n"
        page += "".join(type_item(kind, shared) for kind in kinds)
        described.update(kinds)
    others = [getattr(public, name) for name in sorted(public.__all__)]
    listed = [kind for kind in others if is_struct(kind) and kind not in described and kind.__struct_fields__]
    return page + "\n### Other types\n\n" + "".join(map(type_item, listed))


def members(kind: type) -> dict[str, Any]:
    """The public functions and properties, as functions. A tool's ctx lists only what it adds."""
    owners = [kind] if kind is context.ToolContext else reversed(kind.__mro__[:-1])
    found = {name: member for owner in owners for name, member in vars(owner).items() if name[0] != "_"}
    return {name: getattr(member, "fget", None) or getattr(member, "func", member) for name, member in found.items()}


def usage(kind: type, name: str, function: Any) -> str:
    if getattr(kind, name) is not function:
        return name
    function = next(reversed(typing.get_overloads(function)), function)
    signature = inspect.signature(function)
    parameters = [one.replace(annotation=one.empty) for one in list(signature.parameters.values())[1:]]
    call = name + str(inspect.Signature(parameters)).replace("'", '"')
    return f"await {call}" if inspect.iscoroutinefunction(function) else call


def api_page() -> str:
    page = ""
    for title, kind in OBJECTS.items():
        page += f"\n## {title}\n\n"
        for name, function in members(kind).items():
            page += f"- `{usage(kind, name, function)}`: {summary(function)}\n"
    return page


def below_mark(name: str, text: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8").partition(MARK)[0] + MARK + text


def generated() -> dict[str, str]:
    return {
        "pi_sandbox/worker/returns.py": returns_module(),
        "pi_sandbox/worker/subscribing.pyi": subscribing_stub(),
        "docs/events.md": below_mark("docs/events.md", events_page()),
        "docs/api.md": below_mark("docs/api.md", api_page()),
    }


def main() -> int:
    status = 0
    for name, text in generated().items():
        path = ROOT / name
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            print(f"{name} is out of date. Run: python scripts/generate.py")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
