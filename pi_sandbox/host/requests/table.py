"""The whole of what a worker may ask: each request, what it needs, and its handler.

A row needs fixed permissions, or has a rule in `needs.py` that computes them from the request. `serve` is the
only way to a handler.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from types import CoroutineType
from typing import Any, NamedTuple
from weakref import WeakSet

from msgspec import Raw

from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.requests import needs
from pi_sandbox.host.requests.handlers import Handlers
from pi_sandbox.wire import frames, mcp
from pi_sandbox.wire import requests as r


class Row(NamedTuple):
    needs: tuple[str, ...] | Callable[[Any, Caller, Roster], Iterable[Need]]
    handler: Callable[[Handlers], Callable[..., Any]]
    # Doing it twice does no harm, so a call that was cut short by a new grant can be made again.
    repeatable: bool = False
    # It goes ahead without the parts whose needs are not met. The handler is given the rule.
    in_part: bool = False


FREE: tuple[str, ...] = ()
CONTROL = ("control",)

REQUESTS: dict[type[r.Request], Row] = {
    r.Register: Row(needs.registration, lambda h: h.state.register, repeatable=True, in_part=True),
    r.GetFlag: Row(FREE, lambda h: h.state.get_flag, repeatable=True),
    r.GetActivity: Row(FREE, lambda h: h.state.get_activity, repeatable=True),
    r.GetSystemPrompt: Row(FREE, lambda h: h.state.get_system_prompt, repeatable=True),
    r.GetCommands: Row(FREE, lambda h: h.state.get_commands, repeatable=True),
    r.WaitForIdle: Row(FREE, lambda h: h.state.wait_for_idle, repeatable=True),
    r.ReportError: Row(FREE, lambda h: h.ui.report_error, repeatable=True),
    r.Notify: Row(FREE, lambda h: h.ui.notify, repeatable=True),
    r.Alert: Row(FREE, lambda h: h.ui.alert, repeatable=True),
    r.SetThinkingLabel: Row(FREE, lambda h: h.ui.set_thinking_label, repeatable=True),
    r.SetStatus: Row(FREE, lambda h: h.ui.set_status, repeatable=True),
    r.SetWidget: Row(FREE, lambda h: h.ui.set_widget, repeatable=True),
    r.SetTitle: Row(FREE, lambda h: h.ui.set_title, repeatable=True),
    r.GetTheme: Row(FREE, lambda h: h.ui.get_theme, repeatable=True),
    r.Ask: Row(FREE, lambda h: h.ui.show_dialog, repeatable=True),
    r.OpenScreen: Row(FREE, lambda h: h.ui.open_screen, repeatable=True),
    r.Draw: Row(FREE, lambda h: h.ui.draw, repeatable=True),
    r.SetTheme: Row(CONTROL, lambda h: h.ui.set_theme, repeatable=True),
    r.SetEditorText: Row(CONTROL, lambda h: h.ui.set_editor_text, repeatable=True),
    r.GetEditorText: Row(CONTROL, lambda h: h.ui.get_editor_text, repeatable=True),
    r.AppendEntry: Row(FREE, lambda h: h.session.append_entry),
    r.GetEntries: Row(FREE, lambda h: h.session.get_entries, repeatable=True),
    r.GetEntry: Row(FREE, lambda h: h.session.get_entry, repeatable=True),
    r.GetSession: Row(FREE, lambda h: h.session.get_session, repeatable=True),
    r.GetContextUsage: Row(FREE, lambda h: h.session.get_context_usage, repeatable=True),
    r.SetSessionName: Row(CONTROL, lambda h: h.session.set_name),
    r.SetLabel: Row(CONTROL, lambda h: h.session.set_label),
    r.SendMessage: Row(needs.message, lambda h: h.control.send_message),
    r.SendUserMessage: Row(("steer", "control"), lambda h: h.control.send_user_message),
    r.Compact: Row(needs.compaction, lambda h: h.control.compact),
    r.NewSession: Row(CONTROL, lambda h: h.control.new_session),
    r.Fork: Row(CONTROL, lambda h: h.control.fork),
    r.NavigateTree: Row(CONTROL, lambda h: h.control.navigate_tree),
    r.Reload: Row(CONTROL, lambda h: h.control.reload),
    r.Abort: Row(CONTROL, lambda h: h.control.abort),
    r.Shutdown: Row(CONTROL, lambda h: h.control.shutdown),
    r.GetAllTools: Row(FREE, lambda h: h.tools.get_all, repeatable=True),
    r.GetBuiltinTool: Row(FREE, lambda h: h.tools.get_builtin, repeatable=True),
    r.ReportProgress: Row(FREE, lambda h: h.tools.report_progress, repeatable=True),
    r.SetActiveTools: Row(("tools",), lambda h: h.tools.set_active, repeatable=True),
    r.CallTool: Row(("rewrite",), lambda h: h.tools.call),
    r.RunBuiltinTool: Row(("tools", "rewrite"), lambda h: h.tools.run_builtin),
    r.ListModels: Row(FREE, lambda h: h.models.list_models, repeatable=True),
    r.ModelUpdate: Row(FREE, lambda h: h.models.update_reply),
    r.SetModel: Row(CONTROL, lambda h: h.models.set_model),
    r.SetThinkingLevel: Row(CONTROL, lambda h: h.models.set_thinking_level),
    r.CallModel: Row(("model",), lambda h: h.models.call_model),
    r.RunSubagent: Row(needs.subagent, lambda h: h.subagents.run),
    r.Publish: Row(needs.publishing, lambda h: h.brokers.publish),
    r.Exec: Row(needs.program, lambda h: h.brokers.exec),
    r.Spawn: Row(needs.program, lambda h: h.brokers.spawn),
    r.HttpOpen: Row(needs.http, lambda h: h.brokers.http_open),
    r.LookUp: Row(needs.look_up, lambda h: h.brokers.look_up, repeatable=True),
    # These reach only what the same worker has opened with one of the rows above.
    r.WaitChild: Row(FREE, lambda h: h.brokers.wait_child, repeatable=True),
    r.SignalChild: Row(FREE, lambda h: h.brokers.signal_child),
    r.SteerSubagent: Row(FREE, lambda h: h.subagents.steer),
    r.AnswerSubagent: Row(FREE, lambda h: h.subagents.answer),
    r.AbortSubagent: Row(FREE, lambda h: h.subagents.abort),
    r.StreamRead: Row(FREE, lambda h: h.brokers.read, repeatable=True),
    r.StreamWrite: Row(FREE, lambda h: h.brokers.write),
    r.StreamClose: Row(FREE, lambda h: h.brokers.close, repeatable=True),
    r.NeedPath: Row(FREE, lambda h: h.access.need_path, repeatable=True),
    r.NeedSetting: Row(FREE, lambda h: h.access.need_setting, repeatable=True),
    r.GetEnv: Row(needs.variable, lambda h: h.access.get_env, repeatable=True),
    # Only for an MCP server's worker. It was admitted with the grants that its entry needs, and reaches no further.
    mcp.GetServer: Row(FREE, lambda h: h.server.facts, repeatable=True),
    mcp.StartServer: Row(FREE, lambda h: h.server.start),
    mcp.CallServer: Row(FREE, lambda h: h.server.call),
    mcp.OfferTools: Row(("tools",), lambda h: h.server.offer_tools, repeatable=True),
    mcp.ReportDisconnection: Row(FREE, lambda h: h.server.disconnected, repeatable=True),
}
# These would show the state from before a request that is still waiting for the person, so they wait too.
_AFTER_QUESTIONS = (r.GetActivity, r.WaitForIdle, r.GetSession, r.GetEntries, r.GetEntry, r.GetAllTools)
_BY_NAME = {kind.__name__: kind for kind in REQUESTS}


class Server:
    """Serves the requests of one worker."""

    def __init__(self, caller: Caller, roster: Roster, handlers: Handlers) -> None:
        self._caller, self._roster, self._handlers = caller, roster, handlers
        # How many requests it has made that are not repeatable.
        self.acts = 0
        # Weak, since a request that is cancelled before its task starts has no chance to tidy up.
        self._undecided: WeakSet[Callable[[], Any]] = WeakSet()

    def serve(self, name: str, body: Raw) -> Any:
        """The answer, or a coroutine for it. Raises Refused, UserError or WireError."""
        if name not in _BY_NAME:
            raise frames.WireError("there is no such request")
        row, request, grants = REQUESTS[_BY_NAME[name]], frames.decode(body, _BY_NAME[name]), self._caller.grants
        handler = row.handler(self._handlers)
        if isinstance(row.needs, tuple):
            needed: Iterable[Need] = [Need(permission, name) for permission in row.needs]
        elif row.in_part:
            return handler(request, partial(row.needs, request, self._caller, self._roster))
        else:
            needed = row.needs(request, self._caller, self._roster)
        missing = [need for need in needed if need.permission not in grants.held]
        for need in missing:
            if not grants.would_ask(need):
                raise need.refusal()
        self.acts += not row.repeatable
        if missing:
            self._undecided.add(handle := partial(handler, request))
            return self._after_asking(missing, handle)
        if self._undecided and isinstance(request, _AFTER_QUESTIONS):
            return self._after_questions(partial(handler, request))
        return handler(request)

    async def _after_asking(self, missing: list[Need], handle: Callable[[], Any]) -> Any:
        try:
            for need in missing:
                await self._caller.grants.require(need)
        finally:
            self._undecided.discard(handle)
        return await _finished(handle())

    async def _after_questions(self, handle: Callable[[], Any]) -> Any:
        while self._undecided:
            await self._caller.grants.wait_for_answers()
            await asyncio.sleep(0)
        return await _finished(handle())

    async def end_programs(self) -> None:
        await self._handlers.end_programs()

    async def aclose(self) -> None:
        await self._handlers.aclose()
        # They point back to the worker. The cycle would keep its log until a rare collection.
        del self._handlers


async def _finished(answer: Any) -> Any:
    return await answer if isinstance(answer, CoroutineType) else answer
