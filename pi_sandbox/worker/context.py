"""`ctx`. It holds nothing of a session, so one kept by a timer stays good after `/new`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from pi_core.messages import AssistantMessage, Message, UserMessage
from pi_core.model import Model, ThinkingLevel
from pi_core.sessions.entries import Entry
from pi_core.tool import ToolResult
from pi_core.ui import Mode
from pi_sandbox.wire import requests
from pi_sandbox.wire.requests import Activity, ContextUsage, SessionFacts
from pi_sandbox.wire.subagents import SubagentEvent, SubagentResult
from pi_sandbox.worker.link import Link, stream_numbers
from pi_sandbox.worker.results import camel_case
from pi_sandbox.worker.signals import AbortSignal
from pi_sandbox.worker.tools import tool_result
from pi_sandbox.worker.ui import ExtensionUI

if TYPE_CHECKING:
    from pi_sandbox.worker.returns import ToolReturn

# mypy: disable-error-code="no-any-return"


class SessionReader:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def get_entries(self) -> list[Entry]:
        """Every entry, in the order they were added."""
        return await self._entries(branch=False)

    async def get_branch(self) -> list[Entry]:
        """The entries from the root to the leaf."""
        return await self._entries(branch=True)

    async def get_leaf_id(self) -> str | None:
        """The id of the entry that the conversation continues from."""
        return (await self._facts()).leaf_id

    async def get_label(self, entry_id: str) -> str | None:
        """An entry's label."""
        return (await self._facts()).labels.get(entry_id)

    async def get_session_id(self) -> str:
        """The session's id."""
        return (await self._facts()).id

    async def get_session_file(self) -> str | None:
        """The session's file, or None when it is not stored."""
        return (await self._facts()).file

    async def get_session_name(self) -> str | None:
        """The session's name."""
        return (await self._facts()).name

    async def _entries(self, *, branch: bool) -> list[Entry]:
        entries: list[Entry] = []
        while True:
            request = requests.GetEntries(branch, after=entries[-1].id if entries else None)
            page: requests.Entries[Entry] = await self._link.request(request, requests.Entries[Entry])
            # The page starts at 0 again if the session has moved to another branch meanwhile.
            entries[page.start :] = page.entries
            if not page.more:
                return entries

    async def _facts(self) -> SessionFacts:
        return await self._link.request(requests.GetSession(), SessionFacts)


class ExtensionContext:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._signal: AbortSignal | None = None

    @property
    def signal(self) -> AbortSignal:
        """Fires when this call is aborted or misses its deadline."""
        self._signal = self._signal or AbortSignal(self._link.catch_up)
        return self._signal

    @property
    def ui(self) -> ExtensionUI:
        """Notices, dialogs, status and widgets."""
        return ExtensionUI(self._link)

    @property
    def session_manager(self) -> SessionReader:
        """Reads the session."""
        return SessionReader(self._link)

    @property
    def has_ui(self) -> bool:
        """Whether a dialog can be answered: true in the terminal and over RPC."""
        return self._link.load.has_ui

    @property
    def mode(self) -> Mode:
        """The front end: "tui", "rpc", "json" or "print"."""
        return self._link.load.mode

    @property
    def cwd(self) -> Path:
        """The project folder."""
        return Path(self._link.load.cwd)

    @property
    def data_dir(self) -> Path:
        """The extension's private folder, kept between runs."""
        return Path(self._link.load.data_dir)

    @property
    def model(self) -> Model | None:
        """The session's model."""
        return self._link.facts.model

    async def is_idle(self) -> bool:
        """Whether no run is going on."""
        return (await self._link.request(requests.GetActivity(), Activity)).idle

    async def has_pending_messages(self) -> bool:
        """Whether steering or follow-up messages are queued."""
        return (await self._link.request(requests.GetActivity(), Activity)).pending_messages

    async def is_project_trusted(self) -> bool:
        """Whether the project's `.pi` folder is in use."""
        return (await self._link.request(requests.GetActivity(), Activity)).project_trusted

    async def wait_for_idle(self) -> None:
        """Wait until the agent has settled. For commands and background tasks: a run waits for its handlers."""
        await self._link.request(requests.WaitForIdle())

    async def get_context_usage(self) -> ContextUsage | None:
        """How full the model's context is."""
        return await self._link.request(requests.GetContextUsage(), ContextUsage | None)

    async def get_system_prompt(self) -> str:
        """The system prompt in force."""
        return await self._link.request(requests.GetSystemPrompt(), str)

    async def list_models(self) -> list[Model]:
        """The models that the user has set up."""
        return await self._link.request(requests.ListModels(), list[Model])

    async def complete(
        self,
        prompt: str | Sequence[Message | dict[str, Any]],
        *,
        system_prompt: str = "",
        model: str | None = None,
        max_tokens: int | None = None,
        thinking_level: ThinkingLevel = "off",
    ) -> AssistantMessage:
        """Ask the session's model, or "provider/id", beside the conversation. Needs `model`."""
        given = [UserMessage(prompt)] if isinstance(prompt, str) else camel_case(prompt)
        request = requests.CallModel(
            msgspec.convert(given, list[Message]), system_prompt, model, max_tokens, thinking_level
        )
        return await self._link.request(request, AssistantMessage)

    async def run_subagent(
        self,
        prompt: str,
        *,
        instructions: str = "",
        system_prompt: str | None = None,
        tools: Sequence[str] | None = None,
        model: str | None = None,
        thinking_level: ThinkingLevel | None = None,
        history: Sequence[Message] = (),
        on_event: Callable[[SubagentEvent], object] | None = None,
    ) -> SubagentResult:
        """Run a [child agent](subagents.md) to its answer. Needs `model`, and `rewrite` unless `tools` is empty."""
        from pi_sandbox.worker import subagents

        names = None if tools is None else [tools] if isinstance(tools, str) else list(tools)
        request = requests.RunSubagent(
            next(stream_numbers), prompt, list(history), system_prompt, instructions, model, thinking_level, names
        )
        return await subagents.run(self._link, request, on_event)

    async def execute_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Call an active tool, past the same guards as the model's calls. Needs `rewrite`."""
        return await self._link.request(requests.CallTool(name, arguments), ToolResult)

    def abort(self) -> None:
        """Stop the run. Needs `control`."""
        self._link.send(requests.Abort())

    def compact(self, custom_instructions: str | None = None) -> None:
        """Stop the run and start compaction; `session_compact` follows. Needs `control`, and `steer` to instruct."""
        self._link.send(requests.Compact(custom_instructions))

    def shutdown(self) -> None:
        """Quit once the agent is idle. Needs `control`."""
        self._link.send(requests.Shutdown())

    async def new_session(self) -> bool:
        """Start a new session. False when an extension cancelled it. Needs `control`."""
        return await self._link.request(requests.NewSession(), bool)

    async def fork(self, entry_id: str, position: Literal["before", "at"] = "before") -> bool:
        """Continue from an entry in a new session. False when cancelled. Needs `control`."""
        return await self._link.request(requests.Fork(entry_id, position), bool)

    async def navigate_tree(self, target_id: str, *, summarize: bool = False) -> bool:
        """Continue from an entry in this session. False when cancelled. Needs `control`."""
        return await self._link.request(requests.NavigateTree(target_id, summarize), bool)

    async def reload(self) -> None:
        """Reload extensions and resources. This worker is replaced, so code after it may not run. Needs `control`."""
        await self._link.request(requests.Reload())


class ToolContext(ExtensionContext):
    def __init__(self, link: Link, tool_call_id: str, function: Callable[..., Any]) -> None:
        super().__init__(link)
        self._tool_call_id, self._function = tool_call_id, function

    @property
    def tool_call_id(self) -> str:
        """The id of this call."""
        return self._tool_call_id

    async def run_builtin(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """In a tool that replaces a built-in one, run the original, once. Needs `tools` and `rewrite`."""
        return await self._link.request(requests.RunBuiltinTool(name, self._tool_call_id, arguments), ToolResult)

    def update(self, partial_result: "ToolReturn") -> None:
        """Report progress. Each report replaces the one before."""
        self._link.send(requests.ReportProgress(self.tool_call_id, tool_result(partial_result, self._function)))
