"""`pi`, the argument of an extension's `setup`."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, overload

import msgspec

from pi_core.events import RULES, Delivery, InjectedMessage
from pi_core.extension import CommandSpec, FlagSpec, RenderKind, ShortcutSpec
from pi_core.messages import Content
from pi_core.model import Model, ThinkingLevel
from pi_core.tool import ToolSpec
from pi_sandbox.wire import requests
from pi_sandbox.wire.calls import BusMessage
from pi_sandbox.wire.requests import Activity, ExecResult, SessionFacts
from pi_sandbox.worker.context import ExtensionContext
from pi_sandbox.worker.link import Link, Mistake
from pi_sandbox.worker.mistakes import check_choice, check_parameters, listed, suggest
from pi_sandbox.worker.registry import Function, Registry
from pi_sandbox.worker.results import camel_case
from pi_sandbox.worker.subscribing import Subscribing
from pi_sandbox.worker.tools import FunctionTool

if TYPE_CHECKING:
    import httpx

    from pi_sandbox.worker.programs import Process
    from pi_sandbox.worker.returns import ImageContentDict, InjectedMessageDict, TextContentDict

# mypy: disable-error-code="no-any-return"

F = TypeVar("F", bound=Function)
CommandHandler = TypeVar("CommandHandler", bound=Callable[[str, ExtensionContext], object])
ShortcutHandler = TypeVar("ShortcutHandler", bound=Callable[[ExtensionContext], object])


class EventBus:
    """Messages between extensions. Each topic needs `bus:TOPIC`."""

    def __init__(self, link: Link, registry: Registry) -> None:
        self._link, self._registry = link, registry

    def on(self, topic: str, listener: Callable[[BusMessage], object]) -> None:
        """Listen to a topic. A BusMessage has `data`, and the `sender` that the host stamped. Needs `bus:TOPIC`."""
        check_parameters(listener, "message")
        self._registry.listeners.setdefault(topic, []).append(listener)
        self._registry.changed()

    def emit(self, topic: str, data: Any = None) -> None:
        """Send a JSON value to every listener of a topic. Needs `bus:TOPIC`."""
        self._link.send(requests.Publish(topic, data))


class ExtensionAPI(Subscribing):
    def __init__(self, link: Link, registry: Registry) -> None:
        self._link, self._registry = link, registry

    def _subscribe(self, event: str, handler: Function) -> None:
        if not isinstance(event, str):
            raise Mistake('Name the event, as in `@pi.on("tool_call")`.')
        if event not in RULES:
            raise Mistake(f'There is no event "{event}". {suggest(event, RULES)}')
        check_parameters(handler, "event", "ctx")
        self._registry.add_handler(event, handler)

    def off(self, event: str, handler: Function) -> None:
        """Remove a handler."""
        self._registry.remove_handler(event, handler)

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        label: str | None = None,
        prompt_snippet: str | None = None,
        prompt_guidelines: Sequence[str] = (),
        sequential: bool = False,
        default_active: bool = True,
    ) -> Callable[[F], F]: ...
    def tool(
        self, function: Any = None, /, *, name: str | None = None, description: str | None = None, **options: Any
    ) -> Any:
        """Offer a function to the model, at any time. Needs `tools`, and `rewrite` to take another tool's name."""
        if function is None:
            return partial(self.tool, name=name, description=description, **options)
        if not callable(function):
            raise Mistake('Write `@pi.tool`, or `@pi.tool(name="...")` to rename it.')
        name = name or function.__name__
        options["prompt_guidelines"] = tuple(listed(options.get("prompt_guidelines", ()), 'prompt_guidelines=["..."]'))
        self._registry.tools[name] = FunctionTool(function, name, description, **options)
        self._registry.changed()
        return function

    def command(
        self, name: str, *, description: str | None = None, completions: Callable[[str], Any] | None = None
    ) -> Callable[[CommandHandler], CommandHandler]:
        """Add `/name`, handled by `function(args, ctx)`. `completions(prefix)` lists strings or Completions."""
        if not isinstance(name, str):
            raise Mistake('Name the command, as in `@pi.command("pick")`.')

        def register(function: CommandHandler) -> CommandHandler:
            check_parameters(function, "args", "ctx")
            spec = CommandSpec(name, description or inspect.getdoc(function) or "", completions is not None)
            self._registry.commands[name] = (spec, function, completions)
            self._registry.changed()
            return function

        return register

    def shortcut(self, key: str, *, description: str | None = None) -> Callable[[ShortcutHandler], ShortcutHandler]:
        """Bind a key such as "ctrl+alt+p" to `function(ctx)`."""
        if not isinstance(key, str):
            raise Mistake('Name the key, as in `@pi.shortcut("ctrl+alt+p")`.')

        def register(function: ShortcutHandler) -> ShortcutHandler:
            check_parameters(function, "ctx")
            self._registry.shortcuts[key] = (ShortcutSpec(key, description or inspect.getdoc(function) or ""), function)
            self._registry.changed()
            return function

        return register

    def renderer(self, kind: RenderKind, name: str) -> Callable[[F], F]:
        """Draw its own tool's "tool_call" or "tool_result", or a custom "message" or "entry".

        `function(subject, width, expanded)` returns the lines, or None for the usual look.
        """
        check_choice(kind, get_args(RenderKind), "kind of renderer")

        def register(function: F) -> F:
            check_parameters(function, "subject", "width", "expanded")
            self._registry.renderers[kind, name] = function
            self._registry.changed()
            return function

        return register

    def register_flag(
        self,
        name: str,
        *,
        type: Literal["boolean", "string"] = "boolean",
        default: bool | str | None = None,
        description: str = "",
    ) -> None:
        """Add `--name` to the command line."""
        check_choice(type, ("boolean", "string"), "type of flag")
        self._registry.flags[name] = FlagSpec(name, type, description, default)
        self._registry.changed()

    def register_provider(
        self,
        name: str,
        *,
        base_url: str,
        models: Iterable[Mapping[str, Any]],
        api: str = "openai-completions",
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Offer models, written as in models.json, under a new provider name. Needs `endpoint:URL`."""
        entries = [dict(model) for model in models]
        spec = requests.ProviderSpec(name, base_url, api, entries, api_key, headers=dict(headers or {}))
        self._registry.providers[name] = spec
        self._registry.changed()

    async def get_flag(self, name: str) -> bool | str | None:
        """The value of one of its own flags. Known from `session_start` on."""
        return await self._link.request(requests.GetFlag(name), bool | str | None)

    @property
    def events(self) -> EventBus:
        """The bus between extensions."""
        return EventBus(self._link, self._registry)

    @cached_property
    def http(self) -> "httpx.AsyncClient":
        """An httpx client whose requests the host makes. Needs `net:HOST`."""
        from pi_sandbox.worker.http import make_client

        return make_client(self._link.request)

    async def exec(
        self,
        program: str,
        args: Iterable[str | PathLike[str]] = (),
        *,
        cwd: str | PathLike[str] | None = None,
        stdin: str | None = None,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> ExecResult:
        """Run a program, jailed with its own file grants, to an ExecResult. Needs `run:PROGRAM`."""
        words = [fspath(arg) for arg in listed(args, 'pi.exec("git", ["status", "--short"])')]
        request = requests.Exec(program, words, fspath(cwd) if cwd else None, dict(env or {}), stdin, timeout)
        return await self._link.request(request, ExecResult)

    async def spawn(
        self,
        program: str,
        args: Iterable[str | PathLike[str]] = (),
        *,
        cwd: str | PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        stderr: Literal["log", "pipe"] = "log",
    ) -> "Process":
        """Start a program in the same jail as `exec`, and give its Process. Needs `run:PROGRAM`."""
        from pi_sandbox.worker.programs import spawn

        check_choice(stderr, ("log", "pipe"), "place for stderr")
        words = [fspath(arg) for arg in listed(args, 'pi.spawn("git", ["cat-file", "--batch"])')]
        command = requests.Command(program, words, fspath(cwd) if cwd else None, dict(env or {}))
        return await spawn(self._link, command, stderr)

    def send_message(
        self,
        message: "InjectedMessage | InjectedMessageDict",
        *,
        trigger_turn: bool | None = None,
        deliver_as: Delivery | Literal["nextTurn"] = "steer",
    ) -> None:
        """Add a custom message. Needs `steer`.

        With `control` too, the model replies to it: always if `trigger_turn` is true, never if it is false, and
        otherwise only during a run.
        """
        self._link.send(
            requests.SendMessage(msgspec.convert(camel_case(message), InjectedMessage), trigger_turn, deliver_as)
        )

    def send_user_message(
        self,
        content: "str | Sequence[Content | TextContentDict | ImageContentDict]",
        *,
        deliver_as: Delivery | None = None,
    ) -> None:
        """Send a prompt; during a run, `deliver_as` says how to queue it. Needs `steer` and `control`."""
        self._link.send(requests.SendUserMessage(camel_case(content), deliver_as))

    def append_entry(self, custom_type: str, data: Any = None) -> None:
        """Store a JSON value in the session. The model does not see it."""
        self._link.send(requests.AppendEntry(custom_type, data))

    def set_session_name(self, name: str) -> None:
        """Name the session. Needs `control`."""
        self._link.send(requests.SetSessionName(name))

    async def get_session_name(self) -> str | None:
        """The session's name."""
        return (await self._link.request(requests.GetSession(), SessionFacts)).name

    def set_label(self, entry_id: str, label: str | None) -> None:
        """Label an entry, or with None clear its label. Needs `control`."""
        self._link.send(requests.SetLabel(entry_id, label))

    async def get_active_tools(self) -> list[str]:
        """The names of the tools that the model is offered."""
        return (await self._link.request(requests.GetActivity(), Activity)).active_tools

    async def get_all_tools(self) -> list[ToolSpec]:
        """Every tool that can be made active."""
        return await self._link.request(requests.GetAllTools(), list[ToolSpec])

    def set_active_tools(self, names: Iterable[str]) -> None:
        """Choose the tools that the model is offered. Needs `tools`."""
        self._link.send(requests.SetActiveTools(listed(names, 'pi.set_active_tools(["read"])')))

    async def get_commands(self) -> list[dict[str, Any]]:
        """Extension commands, templates and skills, each with `name`, `description` and `source`."""
        return await self._link.request(requests.GetCommands(), list[dict[str, Any]])

    async def set_model(self, model: Model | str) -> bool:
        """Switch to a Model or "provider/id". False when the user has no such model. Needs `control`."""
        provider, _, model_id = model.partition("/") if isinstance(model, str) else (model.provider, "", model.id)
        return await self._link.request(requests.SetModel(provider, model_id), bool)

    async def get_thinking_level(self) -> ThinkingLevel:
        """The thinking level."""
        return (await self._link.request(requests.GetActivity(), Activity)).thinking_level

    def set_thinking_level(self, level: ThinkingLevel) -> None:
        """Set the thinking level, or the nearest that the model has. Needs `control`."""
        self._link.send(requests.SetThinkingLevel(level))
