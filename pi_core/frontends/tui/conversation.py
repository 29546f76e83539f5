"""Turns the agent's events, and a session's stored entries, into blocks."""

import time
from collections.abc import Callable

from pi_core import events
from pi_core.agent import records
from pi_core.agent.agent import Agent
from pi_core.frontends.tui import blocks
from pi_core.frontends.tui.renderers import Rendered, Renderers
from pi_core.frontends.tui.stream import MarkdownStream
from pi_core.frontends.tui.tool_blocks import CommandBlock, ToolBlock
from pi_core.frontends.tui.transcript import Block
from pi_core.messages import AssistantMessage, Message, ToolCall, ToolResultMessage
from pi_core.sessions.context import message_of
from pi_core.sessions.entries import Entry
from pi_core.updates import TextDelta, ThinkingDelta, Update

# A session is shown again from its end, up to this many entries or this much text and thinking.
REPLAYED_ENTRIES, REPLAYED_CHARACTERS = 200, 30_000


class Conversation:
    def __init__(self, agent: Agent, add: Callable[..., None], changed: Callable[[], None]) -> None:
        """`add` takes finished blocks."""
        self._agent, self._add = agent, add
        self._renderers = Renderers(agent, changed)
        self.commands: list[CommandBlock] = []
        self.retry: tuple[records.AutoRetryStart, float] | None = None
        # The tool whose arguments the model is writing.
        self.preparing: str | None = None
        self._tools: dict[str, ToolBlock] = {}
        self._stream: MarkdownStream | None = None
        self._stream_index = -1
        self._streamed: list[str] = []

    def unfinished(self) -> list[Block]:
        return [*(self._stream.unfinished() if self._stream else ()), *self._tools.values(), *self.commands]

    def release(self) -> None:
        if self._stream:
            self._stream.release_code()

    def hear(self, event: events.Event) -> None:
        match event:
            case events.MessageUpdateEvent():
                self._update(event.assistant_message_event)
            case events.MessageEndEvent(message=AssistantMessage() as reply):
                self._end_reply(reply)
            case events.MessageEndEvent():
                self._show(event.message)
            case events.ToolExecutionStartEvent():
                self._start_tool(ToolCall(event.tool_call_id, event.tool_name, event.args))
                self._tools[event.tool_call_id].started = time.monotonic()
            case events.ToolExecutionUpdateEvent() if tool := self._tools.get(event.tool_call_id):
                tool.result = event.partial_result
            case events.ToolExecutionEndEvent() if tool := self._tools.get(event.tool_call_id):
                tool.result, tool.finished = event.result, True
            case events.AgentSettledEvent():
                self._end_stream()
                self._leave_tools()
                self.retry, self._streamed = None, []
            case events.AgentStartEvent() | records.AutoRetryEnd():
                self.retry = None
            case records.AutoRetryStart():
                self.retry = event, time.monotonic() + event.delay_ms / 1000
            case records.EntryAppended() if event.entry.type == "custom":
                self._show_entry(event.entry)
            case records.CompactionEnd():
                self._end_compaction(event)

    def replay(self) -> None:
        branch = self._agent.session.branch()
        first, characters = len(branch), 0
        while first > max(len(branch) - REPLAYED_ENTRIES, 0) and characters < REPLAYED_CHARACTERS:
            first -= 1
            if (entry := branch[first]).type == "message" and entry.message.role == "assistant":
                characters += sum(len(getattr(part, part.type, "")) for part in entry.message.content)
        if first:
            self._add(blocks.notice(None, f"… {first:,} earlier entries; /tree lists them."))
        for entry in branch[first:]:
            self._show_entry(entry)
        self._leave_tools()

    def _show_entry(self, entry: Entry) -> None:
        if entry.type == "custom":
            if rendering := self._renderers.find("entry", entry.custom_type, entry):
                self._add(Rendered(rendering, None))
        elif message := message_of(entry):
            self._show(message)

    def _show(self, message: Message) -> None:
        if message.role == "toolResult":
            self._end_tool(message)
        elif message.role == "assistant":
            self._leave_tools()
            self._add(*(block for part in message.content for block in blocks.content_blocks(part)))
            self._add(*blocks.ending(message))
            for call in message.tool_calls:
                self._start_tool(call)
        elif message.role == "user":
            self._leave_tools()
            self._add(blocks.user_block(message))
        elif message.role == "bashExecution":
            times = (time.monotonic() - live.started for live in self.commands if live.command == message.command)
            self._add(CommandBlock(message, took=next(times, None)))
        elif message.role == "branchSummary":
            self._add(blocks.labelled("Summary of the branch left behind", message.summary, 3))
        elif message.role == "compactionSummary":
            self._add(blocks.compacted(message.tokens_before, message.summary))
        elif message.display:
            usual = blocks.labelled(
                f"Extension message: {message.custom_type}", blocks.text_with_images(message.content), 20
            )
            rendering = self._renderers.find("message", message.custom_type, message)
            self._add(Rendered(rendering, usual) if rendering else usual)

    def _update(self, update: Update) -> None:
        if isinstance(update, TextDelta | ThinkingDelta):
            if self._stream is None or update.content_index != self._stream_index:
                self._end_stream()
                thinking = isinstance(update, ThinkingDelta)
                self._stream, self._stream_index = MarkdownStream(self._add, thinking=thinking), update.content_index
                if thinking:
                    self._add(blocks.hidden_thinking())
            self._stream.feed(update.delta)
            if update.type == "text_delta":
                self._streamed.append(update.delta)
        elif update.type == "toolcall_start":
            self._end_stream()
            self.preparing = update.tool_name

    def _end_stream(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = self.preparing = None

    def _end_reply(self, reply: AssistantMessage) -> None:
        self._end_stream()
        streamed, self._streamed = "".join(self._streamed), []
        texts = [part for part in reply.content if part.type == "text"]
        if texts and "".join(part.text for part in texts) != streamed:
            if streamed:
                self._add(blocks.notice(None, "The reply was changed before it was stored. It now reads:"))
            self._add(*(block for part in texts for block in blocks.content_blocks(part)))
        self._add(*blocks.ending(reply))

    def _start_tool(self, call: ToolCall) -> None:
        self._tools[call.id] = ToolBlock(call, self._renderers.find("tool_call", call.name, call))

    def _end_tool(self, result: ToolResultMessage) -> None:
        """Results are stored in the order of their calls, and so they are printed."""
        tool = self._tools.pop(result.tool_call_id, None) or ToolBlock(ToolCall("", result.tool_name, {}))
        tool.result, tool.finished = result, True
        tool.result_look = self._renderers.find("tool_result", result.tool_name, result)
        self._add(tool)

    def _leave_tools(self) -> None:
        """Calls that never got a result."""
        self._add(*self._tools.values())
        self._tools = {}

    def _end_compaction(self, end: records.CompactionEnd) -> None:
        if end.result:
            self._add(blocks.compacted(end.result.tokens_before, end.result.summary))
        elif end.reason != "manual":  # Whoever asked for a manual one reports its failure.
            self._add(blocks.notice(None, end.error_message or "Compaction was cancelled.", "warning"))
