"""Replaces the older part of the context with a summary. The session keeps every entry."""

from collections.abc import Sequence

from msgspec.structs import replace

from pi_core.abort import Signal
from pi_core.agent.records import CompactionEnd, CompactionStart
from pi_core.agent.stats import token_limit
from pi_core.agent.summaries import HISTORY_TASK, TURN_TASK, Summaries, Summarizer, file_lists, format_files, supplied
from pi_core.errors import UserError
from pi_core.events import (
    Compaction,
    CompactionPreparation,
    CompactReason,
    SessionBeforeCompactEvent,
    SessionCompactEvent,
)
from pi_core.messages import Message, failed
from pi_core.model import Model
from pi_core.sessions.context import Context, estimate_tokens
from pi_core.sessions.entries import CompactionEntry
from pi_core.settings import CompactionSettings


class _Cancelled(UserError):
    def __init__(self) -> None:
        super().__init__("Compaction cancelled")


class Compactor:
    def __init__(self, parts: Summaries) -> None:
        self._parts = parts
        self.active = False

    @property
    def automatic(self) -> bool:
        return self._parts.project.settings.compaction.enabled

    def is_needed(self) -> bool:
        """Whether the context is over its limit, and has a part old enough to summarise."""
        conversation, settings = self._parts.conversation, self._parts.project.settings.compaction
        model, context = conversation.model, conversation.session.context
        if not (model and model.context_window > 0 and settings.enabled):
            return False
        return context.tokens() > token_limit(model, settings) and bool(_plan(context, model, settings, "threshold"))

    async def compact(self, reason: CompactReason, instructions: str | None, signal: Signal) -> Compaction:
        """For a run, or while none can start. Raises UserError when cancelled or failed."""
        will_retry = reason == "overflow"
        end = CompactionEnd(reason, aborted=True, will_retry=False)
        self.active = True
        self._parts.bus.publish(CompactionStart(reason))
        try:
            result = await _compact(self._parts, reason, instructions, will_retry, signal)
            end = CompactionEnd(reason, False, will_retry, result)
            return result
        except UserError as error:
            if signal.aborted or isinstance(error, _Cancelled):
                raise _Cancelled from None
            end = CompactionEnd(reason, False, False, error_message=f"Compaction failed: {error}")
            raise
        finally:
            self.active = False
            self._parts.bus.publish(end)


def _plan(
    context: Context, model: Model, settings: CompactionSettings, reason: CompactReason
) -> CompactionPreparation | None:
    """What to summarise and what to keep. None when all of it is recent."""
    first = 1 if context.compaction else 0
    messages, sources = context.messages[first:], context.sources[first:]
    limit, keep = token_limit(model, settings), settings.keep_recent_tokens
    if reason == "overflow":
        # The server has refused this much, whatever the window is said to be.
        limit = min(limit, sum(map(estimate_tokens, messages)) * 3 // 4)
    cut = _first_kept(messages, keep if keep < limit else limit // 2, limit)
    if not cut:
        return None
    turn = next((n for n in range(cut, -1, -1) if messages[n].role not in ("assistant", "toolResult")), cut)
    previous = context.compaction.summary if context.compaction else None
    return CompactionPreparation(
        sources[cut].id,
        context.tokens(),
        messages[:turn],
        messages[turn:cut],
        turn < cut,
        previous,
        settings,
    )


def _first_kept(messages: Sequence[Message], keep: int, limit: int) -> int | None:
    """Keeps about `keep` tokens, more than `limit` only if it must, and never parts a result from its call."""
    tokens, cut = 0, None
    for position in reversed(range(len(messages))):
        message = messages[position]
        if failed(message):
            continue
        tokens += estimate_tokens(message)
        if message.role != "toolResult" and (cut is None or tokens <= limit):
            cut = position
        if cut is not None and tokens >= keep:
            break
    return cut


async def _compact(
    parts: Summaries, reason: CompactReason, instructions: str | None, will_retry: bool, signal: Signal
) -> Compaction:
    session, model = parts.conversation.session, parts.conversation.require_model()
    branch = session.branch()
    if reason == "manual" and branch and branch[-1].type == "compaction":
        raise UserError("Already compacted: nothing has been added since.")
    plan = _plan(session.context, model, parts.project.settings.compaction, reason)
    if plan is None and reason == "overflow":
        raise UserError("The latest message alone is too long. Go back with /tree, or choose a larger model.")
    if plan is None:
        raise UserError("Nothing to compact: the whole conversation is recent enough to keep.")

    outcome = await parts.bus.ask(SessionBeforeCompactEvent(plan, branch, reason, will_retry, instructions), signal)
    if outcome.decision or signal.aborted:
        raise _Cancelled
    if outcome.failure:
        raise UserError(outcome.failure)

    def objection(compaction: Compaction) -> str | None:
        if all(entry.id != compaction.first_kept_entry_id for entry in session.branch()):
            return "first_kept_entry_id is not on this branch; use the one in event.preparation"
        return "tokens_before is negative" if compaction.tokens_before < 0 else None

    given: Compaction | None = supplied(outcome, "compaction", objection)
    result = given or await _summarize(parts, plan, reason, instructions, signal)
    if signal.aborted:
        raise _Cancelled
    entry = session.append(
        CompactionEntry(
            result.summary, result.first_kept_entry_id, result.tokens_before, result.details, result.usage, bool(given)
        )
    )
    result = replace(result, estimated_tokens_after=session.context.tokens())
    await parts.bus.emit(SessionCompactEvent(entry, bool(given), reason, will_retry), signal)
    return result


async def _summarize(
    parts: Summaries, plan: CompactionPreparation, reason: CompactReason, instructions: str | None, signal: Signal
) -> Compaction:
    summarizer = Summarizer(parts, instructions, signal, reason)
    previous = parts.conversation.session.context.compaction
    history = await summarizer.visible(plan.messages_to_summarize)
    turn = await summarizer.visible(plan.turn_prefix_messages)
    files = file_lists(history + turn, [previous] if previous else [])
    notes = []
    # A previous summary is rewritten even with nothing new before the turn, or one long turn would pile them up.
    if plan.messages_to_summarize:
        notes.append(await summarizer.write(HISTORY_TASK, history, plan.previous_summary))
    if plan.is_split_turn:
        earlier = None if notes else plan.previous_summary
        task = await summarizer.write(HISTORY_TASK if earlier else TURN_TASK, turn, earlier)
        notes.append(f"# The current task so far\n{task}" if notes else task)
    summary = "\n\n".join(notes) + format_files(files)
    return Compaction(summary, plan.first_kept_entry_id, plan.tokens_before, details=files, usage=summarizer.usage)
