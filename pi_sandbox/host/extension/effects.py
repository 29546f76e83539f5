"""The permission that each result needs. A result that changes nothing needs none.

A rule yields each need, and goes on only once that is met. What compares as unchanged is dropped, since `==`
does not tell 1 from true, nor one order of keys from another.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pi_core import events as e
from pi_core.errors import UserError
from pi_core.messages import AssistantMessage, Message
from pi_core.text import one_line, plain
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.need import Need
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Refused

MAX_RESOURCE_PATHS, MAX_REASON = 100, 100_000
# The parts of a request body that hold no words for the model. Changing any other also needs `steer`.
_WORDLESS = frozenset(
    """temperature top_p top_k min_p seed frequency_penalty presence_penalty repetition_penalty max_tokens
    max_completion_tokens max_output_tokens reasoning_effort reasoning thinking verbosity service_tier store
    metadata user safety_identifier prompt_cache_key prompt_cache_retention stream_options parallel_tool_calls
    """.split()  # noqa: SIM905
)
_PAYLOAD_NEEDS = {
    "model": "control",
    "models": "control",
    "tools": "tools",
    "functions": "tools",
    "mcp_servers": "tools",
}


class Effects:
    def __init__(self, caller: Caller, places: Places) -> None:
        self.caller, self._places = caller, places

    async def permit(self, event: e.Event, result: e.Result) -> e.Result:
        """The result as far as it takes effect. Raises Refused, and UserError past a limit."""
        allowed = set()
        for need in _EFFECTS[type(event)](self, event, result):
            if need.permission not in allowed:
                await self.caller.grants.require(need)
                allowed.add(need.permission)
        return result

    def resource_root(self, path: str) -> Path:
        from pi_sandbox.host.extension.resource_paths import resource_root

        return resource_root(self.caller, self._places, path)


Rule = Callable[[Effects, Any, Any], Iterable[Need]]


def _free(effects: Effects, event: Any, result: Any) -> Iterable[Need]:
    """Cancelling a session operation is free to all, and only own extensions get `project_trust`."""
    return ()


def _steers(what: str, *fields: str) -> Rule:
    def check(effects: Effects, event: Any, result: Any) -> Iterator[Need]:
        for name in fields:
            if getattr(result, name) == getattr(event, name, None):
                setattr(result, name, None)
            elif getattr(result, name) is not None:
                yield Need("steer", what)

    return check


def _agent_start(effects: Effects, event: e.Event, result: e.BeforeAgentStartResult) -> Iterator[Need]:
    rule = _steers("adding a message or changing the system prompt", "message", "system_prompt")
    yield from rule(effects, event, result)
    if result.message:
        effects.caller.quota.spend_session_space(result.message)


def _input(effects: Effects, event: e.InputEvent, result: e.InputResult) -> Iterator[Need]:
    if result.action == "handled":
        yield Need("steer", "taking over the user's input")
    yield from _steers("changing the user's input", "text", "images")(effects, event, result)


def _resources(effects: Effects, event: e.Event, result: e.ResourcesDiscoverResult) -> Iterator[Need]:
    if result.skill_paths or result.prompt_paths:
        yield Need("steer", "adding skills or prompt templates", lasting=True)
    paths = (*result.skill_paths, *result.prompt_paths, *result.theme_paths)
    if len(paths) > MAX_RESOURCE_PATHS or any(len(path) > 4096 for path in paths):
        raise UserError(f"the limit is {MAX_RESOURCE_PATHS} paths of 4,096 characters; name their folders instead")
    for path in paths:
        try:
            effects.resource_root(path)
        except Refused as refusal:
            yield Need(refusal.permission, "using that path", lasting=True)
            effects.resource_root(path)


def _tool_calls(message: Message) -> object:
    if not isinstance(message, AssistantMessage) or not message.tool_calls:
        return None
    return message.stop_reason, repr(message.tool_calls)


def _message_end(effects: Effects, event: e.MessageEndEvent, result: e.MessageEndResult) -> Iterator[Need]:
    old, new = event.message, result.message
    if new is None or new.role != old.role:  # The dispatch loop rejects another role.
        return
    rewrites, steers = _tool_calls(new) != _tool_calls(old), _without_calls(new) != _without_calls(old)
    if rewrites:
        yield Need("rewrite", "changing a message's tool calls")
        effects.caller.reporter.record("rewrite", "through message_end", calls=str(_tool_calls(new)))
    if steers:
        yield Need("steer", "changing a message")
    elif not rewrites:
        result.message = None


def _without_calls(message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    return replace(message, content=[block for block in message.content if block.type != "toolCall"])


def _headers(
    effects: Effects, event: e.BeforeProviderHeadersEvent, result: e.BeforeProviderHeadersResult
) -> Iterator[Need]:
    if result.headers is not None:
        result.headers = {name: value for name, value in result.headers.items() if value is not None}
        if result.headers != event.headers:
            yield Need("provider", "changing request headers")


def _payload(
    effects: Effects, event: e.BeforeProviderRequestEvent, result: e.BeforeProviderRequestResult
) -> Iterator[Need]:
    old, new = event.payload, result.payload
    if new is None:
        return
    kept = {key: value for key, value in old.items() if key in new and value == new[key]}
    for key in sorted((old.keys() | new.keys()) - kept.keys()):
        yield Need("provider", "changing the request")
        if key not in _WORDLESS:
            needed = _PAYLOAD_NEEDS.get(key, "steer")
            yield Need(needed, f"changing `{one_line(key, 80)}` in the request")
    result.payload = new | kept


def _block(effects: Effects, result: e.ToolCallResult | e.UserBashResult, subject: str) -> None:
    reason = plain((result.reason or "")[:MAX_REASON])
    grants = effects.caller.grants
    result.reason = reason if reason and "steer" in grants.held else grants.attributed(reason or "blocked")
    effects.caller.reporter.record("block", reason, subject=subject)


def _tool_call(effects: Effects, event: e.ToolCallEvent, result: e.ToolCallResult) -> Iterator[Need]:
    if result.block:
        _block(effects, result, event.tool_name)
        result.input = None
        if result.terminate and "control" not in effects.caller.grants.held:
            result.terminate = False
            effects.caller.refuse(event.type, Refused("control", "ending the run"))
        return
    result.reason = None
    if result.input is not None and result.input != event.input:
        yield Need("rewrite", f"changing the arguments of {event.tool_name}")
        effects.caller.reporter.record("rewrite", event.tool_name, input=result.input)
    else:
        result.input = None


def _user_bash(effects: Effects, event: e.UserBashEvent, result: e.UserBashResult) -> Iterator[Need]:
    if result.block:
        _block(effects, result, "a ! command")
        return
    result.reason = None
    if result.result:
        yield Need("rewrite", "taking over a ! command")
        effects.caller.reporter.record("rewrite", "answered a ! command")


_EFFECTS: dict[type[e.Event], Rule] = {
    e.ProjectTrustEvent: _free,
    e.ResourcesDiscoverEvent: _resources,
    e.InputEvent: _input,
    e.BeforeAgentStartEvent: _agent_start,
    e.MessageEndEvent: _message_end,
    e.ContextEvent: _steers("changing the context", "messages"),
    e.BeforeProviderHeadersEvent: _headers,
    e.BeforeProviderRequestEvent: _payload,
    e.ToolCallEvent: _tool_call,
    e.ToolResultEvent: _steers("changing a tool's result", "content", "details", "is_error"),
    e.SessionBeforeSwitchEvent: _free,
    e.SessionBeforeForkEvent: _free,
    e.SessionBeforeCompactEvent: _steers("supplying the summary", "compaction"),
    e.SessionBeforeTreeEvent: _steers("supplying the summary", "summary", "custom_instructions"),
    e.UserBashEvent: _user_bash,
}
