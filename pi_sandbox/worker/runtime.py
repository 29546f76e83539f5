"""What a confined worker does: load the extension, then answer the host's calls until the pipe closes."""

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import msgspec
from msgspec import Raw

from pi_core.events import RULES, ContextEvent, ContextResult, Event, MessageUpdateEvent
from pi_core.extension import Completion
from pi_core.messages import AssistantContent, CustomMessage, Message, ToolCall, ToolResultMessage
from pi_core.sessions.entries import CustomEntry
from pi_core.tool import ToolError, ToolResult, text_result
from pi_core.updates import apply_update
from pi_sandbox.wire import calls, frames
from pi_sandbox.wire.frames import Problem
from pi_sandbox.wire.history import ContextPatch
from pi_sandbox.wire.requests import Register, ReportError
from pi_sandbox.worker import refusals, unawaited
from pi_sandbox.worker.api import ExtensionAPI
from pi_sandbox.worker.background import Loop, current_call
from pi_sandbox.worker.context import ExtensionContext, ToolContext
from pi_sandbox.worker.conversation import Conversation
from pi_sandbox.worker.link import Link
from pi_sandbox.worker.loading import import_setup
from pi_sandbox.worker.mistakes import explain
from pi_sandbox.worker.registry import Registry
from pi_sandbox.worker.results import camel_case, result_of
from pi_sandbox.worker.tools import tool_result

# Between `ctx.signal` and the cancellation, so that a handler that watches the signal can end by itself.
_SIGNAL_LEAD_SECONDS = 0.1
_SUBJECTS = {"tool_call": ToolCall, "tool_result": ToolResultMessage, "message": CustomMessage, "entry": CustomEntry}


async def _run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    value = function(*args, **kwargs)
    # A task that a handler starts and returns is background work, not its result.
    if isinstance(value, asyncio.Task | asyncio.Handle):
        return None
    return await value if value is not None and inspect.isawaitable(value) else value


class Worker(Link):
    loop: Loop

    def __init__(self) -> None:
        super().__init__()
        self._registry = Registry(self)
        self._conversation = Conversation()
        self._blocks: dict[int, AssistantContent] = {}
        self._contexts: dict[int, ExtensionContext] = {}
        self.loop.set_exception_handler(self._background_failure)
        unawaited.watch(lambda mistake: self.loop.call_soon_threadsafe(self.describe, "await", mistake, False))

    def serve(self, call_id: int, name: str, body: Raw) -> Any:
        kind, method = _CALLS[name]
        call = frames.decode(body, kind)
        if isinstance(call, calls.Facts | calls.Keys):
            return method(self, call)
        ctx = self._context_for(call)
        if isinstance(call, calls.Handle):
            # Now, since the next patch builds on this one even if this call is cancelled before it starts.
            if call.history is not None:
                self._conversation = self._conversation.patched(call.history)
            return self._within(call_id, ctx, method, call, body, self._conversation)
        return self._within(call_id, ctx, method, call)

    def _context_for(self, call: Any) -> ExtensionContext:
        if isinstance(call, calls.RunTool) and (tool := self._registry.tools.get(call.name)):
            return ToolContext(self, call.tool_call_id, tool.function)
        return ExtensionContext(self)

    async def _within(self, call_id: int, ctx: ExtensionContext, method: Callable[..., Any], *args: Any) -> Any:
        current_call.set(call_id)
        self._contexts[call_id] = ctx
        try:
            return await method(self, ctx, *args)
        finally:
            self._contexts.pop(call_id, None)

    def on_cancel(self, call_id: int, task: asyncio.Task[None]) -> None:
        if ctx := self._contexts.get(call_id):
            ctx.signal._fired.set()
            self.loop.call_later(_SIGNAL_LEAD_SECONDS, task.cancel)
        else:
            task.cancel()

    def on_close(self, violation: str | None) -> None:
        os._exit(0)

    def describe(self, name: str, error: BaseException, answered: bool) -> Problem:
        if isinstance(error, MemoryError):
            os._exit(calls.OUT_OF_MEMORY)
        problem = explain(error, self.load.entry)
        if not answered:
            self.tell(ReportError(name, problem.message, problem.traceback))
        return problem

    def _background_failure(self, _: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
        if error := details.get("exception"):
            self.describe("background task", error, answered=False)

    # One method for each call.

    def _facts(self, call: calls.Facts) -> None:
        self.facts = call
        for react in list(self.screens.values()):
            react(None)

    def _keys(self, call: calls.Keys) -> None:
        if react := self.screens.get(call.screen):
            react(call.data)

    async def _load(self, ctx: ExtensionContext, call: calls.Load) -> None:
        self.load = call
        if call.libraries:
            sys.path.insert(0, call.libraries)
        if call.confined:
            refusals.watch_files(self)
        if call.asks:
            refusals.watch_variables(self)
        await self._set_up()

    async def _renew(self, ctx: ExtensionContext, call: calls.Renew) -> None:
        self._registry.live = False
        self.loop.cancel_background(self.serving)
        await self._set_up()

    async def _set_up(self) -> None:
        registry = Registry(self)
        await _run(import_setup(self.load.entry), ExtensionAPI(self, registry))
        self._registry, registry.live = registry, True
        registry.changed()

    async def _handle(self, ctx: ExtensionContext, call: calls.Handle, body: Raw, conversation: Conversation) -> Any:
        event, name = call.event, call.event.type
        if not (handler := self._registry.handlers.get(name, {}).get(call.handler)):
            return None
        rule = RULES[name]
        if isinstance(event, ContextEvent):
            event.messages = list(conversation.copies)
        with unawaited.Forgotten() as mistakes:
            returned = await _run(handler, event, ctx)
        for mistake in mistakes:
            if rule.kind == "guard":
                raise mistake
            self.describe(name, mistake, answered=False)
        if isinstance(event, ContextEvent):
            result = result_of(rule, handler, returned, event, None)
            messages = result.messages if isinstance(result, ContextResult) else None
            return ContextPatch(conversation.patch_to(camel_case(event.messages) if messages is None else messages))
        return result_of(
            rule, handler, returned, event, frames.decode(body, calls.Handle).event if rule.in_place else None
        )

    async def _deliver(self, ctx: ExtensionContext, call: calls.Deliver) -> None:
        for event in call.events:
            self._fill(event)
            for handler in list(self._registry.handlers.get(event.type, {}).values()):
                try:
                    await _run(handler, event, ctx)
                except Exception as error:
                    self.describe(event.type, error, answered=False)

    def _fill(self, event: Event) -> None:
        if isinstance(event, MessageUpdateEvent):
            update = event.assistant_message_event
            if update.content_index == 0 and update.type.endswith("_start"):
                self._blocks.clear()
            apply_update(self._blocks, update)
            event.message.content = list(self._blocks.values())

    async def _run_tool(self, ctx: ExtensionContext, call: calls.RunTool) -> ToolResult:
        tool = self._registry.tools[call.name]
        try:
            keywords = tool.keywords(call.arguments, ctx)
        except msgspec.ValidationError as error:
            return text_result(f"Invalid arguments for {call.name}: {error}", is_error=True)
        try:
            return tool_result(await _run(tool.function, **keywords), tool.function)
        except ToolError as error:
            return text_result(str(error), is_error=True)

    async def _run_command(self, ctx: ExtensionContext, call: calls.RunCommand) -> None:
        await _run(self._registry.commands[call.name][1], call.args, ctx)

    async def _complete(self, ctx: ExtensionContext, call: calls.Complete) -> list[Any]:
        completions = self._registry.commands[call.name][2]
        found = await _run(completions, call.prefix) if completions else None
        return [Completion(item) if isinstance(item, str) else item for item in found or ()]

    async def _run_shortcut(self, ctx: ExtensionContext, call: calls.RunShortcut) -> None:
        await _run(self._registry.shortcuts[call.key][1], ctx)

    async def _render(self, ctx: ExtensionContext, call: calls.Render) -> Any:
        subject: Any = msgspec.convert(call.subject, _SUBJECTS[call.kind])
        lines = await _run(self._registry.renderers[call.kind, call.name], subject, self.facts.columns, call.expanded)
        return lines.split("\n") if isinstance(lines, str) else lines

    async def _bus_message(self, ctx: ExtensionContext, call: calls.BusMessage) -> None:
        for listener in self._registry.listeners.get(call.topic, ()):
            await _run(listener, call)


_METHODS: dict[type, Callable[..., Coroutine[Any, Any, Any] | None]] = {
    calls.Facts: Worker._facts,
    calls.Keys: Worker._keys,
    calls.Load: Worker._load,
    calls.Renew: Worker._renew,
    calls.Handle: Worker._handle,
    calls.Deliver: Worker._deliver,
    calls.RunTool: Worker._run_tool,
    calls.RunCommand: Worker._run_command,
    calls.Complete: Worker._complete,
    calls.RunShortcut: Worker._run_shortcut,
    calls.Render: Worker._render,
    calls.BusMessage: Worker._bus_message,
}
_CALLS = {kind.__name__: (kind, method) for kind, method in _METHODS.items()}


def prepare() -> None:
    """Run once in the zygote, so that workers share what each would otherwise build."""
    unawaited.warn_every_time()
    asyncio.set_event_loop(None)
    results = (rule.result for rule in RULES.values() if rule.result)
    for kind in (frames.Frame, Register, list[Message], *_METHODS, *results):
        frames.decoder(kind)


def serve() -> NoReturn:
    loop = Loop()
    asyncio.set_event_loop(loop)
    loop.call_soon(Worker)
    try:
        loop.run_forever()
    except SystemExit as request:
        os._exit(request.code if isinstance(request.code, int) else 1)
    os._exit(1)
