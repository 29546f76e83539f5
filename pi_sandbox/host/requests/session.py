"""Requests that read the session or add a note to it."""

from collections.abc import Callable

from msgspec import Raw, Struct, msgpack

from pi_core.agent.conversation import Conversation
from pi_core.agent.records import EntryAppended
from pi_core.agent.stats import context_tokens
from pi_core.events import Event
from pi_core.sessions.entries import CustomEntry, Entry, LabelEntry
from pi_core.text import one_line
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.wire import requests as r

PAGE_BYTES = 4 << 20


class SessionRequests(Struct, frozen=True):
    caller: Caller
    conversation: Conversation
    publish: Callable[[Event], None]
    name_session: Callable[[str], None]

    def append_entry(self, request: r.AppendEntry) -> None:
        self.caller.quota.spend_session_space(request)
        entry = CustomEntry(request.custom_type, request.data, self._writer)
        self.publish(EntryAppended(self.conversation.session.append(entry)))

    def get_entries(self, request: r.GetEntries) -> r.Entries[Raw]:
        session = self.conversation.session
        last = session.require(request.from_id).id if request.from_id else session.leaf_id
        entries = self._readable(session.path_to(last) if request.branch else session.entries)
        start = next((n + 1 for n in reversed(range(len(entries))) if entries[n].id == request.after), 0)
        page, size = [], 0
        for entry in entries[start:]:
            page.append(Raw(encoded := msgpack.encode(entry)))
            if (size := size + len(encoded)) >= PAGE_BYTES:
                break
        return r.Entries(start, page, more=start + len(page) < len(entries))

    def get_entry(self, request: r.GetEntry) -> Entry | None:
        session = self.conversation.session
        entry = session.get((session.leaf_id or "") if request.id is None else request.id)
        return entry if entry and self._readable([entry]) else None

    def get_session(self, request: r.GetSession) -> r.SessionFacts:
        session = self.conversation.session
        file = str(session.path) if session.path else None
        return r.SessionFacts(session.id, file, session.name, session.leaf_id, session.labels)

    def get_context_usage(self, request: r.GetContextUsage) -> r.ContextUsage | None:
        if not (model := self.conversation.model):
            return None
        tokens, window = context_tokens(self.conversation.session), model.context_window
        return r.ContextUsage(tokens, window, None if tokens is None else 100 * tokens / window)

    def set_name(self, request: r.SetSessionName) -> None:
        self.caller.quota.spend_session_space(request)
        self.name_session(one_line(request.name))

    def set_label(self, request: r.SetLabel) -> None:
        self.caller.quota.spend_session_space(request)
        session = self.conversation.session
        session.append(LabelEntry(session.require(request.entry_id).id, request.label and one_line(request.label)))

    @property
    def _writer(self) -> str | None:
        plan = self.caller.plan
        return None if plan.own else f"{plan.origin}:{plan.name}"

    def _readable(self, entries: list[Entry]) -> list[Entry]:
        """Without what less trusted extensions wrote, which could pass for the reader's own state."""
        readable = (None, self._writer)
        return [entry for entry in entries if entry.type != "custom" or entry.writer in readable]
