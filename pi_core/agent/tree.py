"""Moving to another entry of the session, optionally with a summary of the branch left behind."""

from pi_core.abort import Signal
from pi_core.agent.summaries import BRANCH_TASK, Summaries, Summarizer, file_lists, format_files, supplied
from pi_core.errors import UserError
from pi_core.events import BranchSummary, SessionBeforeTreeEvent, SessionTreeEvent, TreePreparation
from pi_core.messages import text_of
from pi_core.sessions.context import Context, message_of
from pi_core.sessions.entries import BranchSummaryEntry, Entry


async def navigate(
    parts: Summaries, target_id: str, summarize: bool, instructions: str | None, signal: Signal
) -> str | None:
    """The agent is paused. Returns the text for the editor, or None when cancelled."""
    session, bus = parts.conversation.session, parts.bus
    target, old_leaf = session.require(target_id), session.leaf_id
    message = message_of(target)
    if message and (message.role == "user" or message.role == "custom"):
        new_leaf, text = target.parent_id, text_of(message.content)
    elif target_id == old_leaf:
        return ""
    else:
        new_leaf, text = target_id, ""
    branch, entered = session.branch(), {entry.id for entry in session.path_to(new_leaf)}
    shared = sum(entry.id in entered for entry in branch)
    left = branch[shared:]
    ancestor = branch[shared - 1].id if shared else None

    preparation = TreePreparation(target_id, old_leaf, ancestor, left, summarize, instructions)
    outcome = await bus.ask(SessionBeforeTreeEvent(preparation), signal)
    if outcome.decision or signal.aborted:
        return None
    if outcome.failure:
        raise UserError(f"The session stays where it was. {outcome.failure}")
    for _, result in outcome.results:
        if result.custom_instructions is not None:
            instructions = result.custom_instructions
    given: BranchSummary | None = supplied(outcome, "summary") if summarize else None
    try:
        summary = given or (await _summarize(parts, left, instructions, signal) if summarize else None)
    except UserError as error:
        if signal.aborted:
            return None
        raise UserError(f"The session stays where it was. {error}") from None

    old_leaf, entry = session.leaf_id, None
    session.move_to(new_leaf)
    if summary:
        try:
            entry = session.append(
                BranchSummaryEntry(old_leaf or "root", summary.summary, summary.details, summary.usage, bool(given))
            )
        except UserError:
            session.move_to(old_leaf)
            raise
    event = SessionTreeEvent(session.leaf_id, old_leaf, entry, bool(given))
    bus.publish(event)
    await bus.ask(event, signal)
    return text


async def _summarize(
    parts: Summaries, entries: list[Entry], instructions: str | None, signal: Signal
) -> BranchSummary | None:
    context = Context(entries)
    if not context.messages:
        return None
    summarizer = Summarizer(parts, instructions, signal)
    messages = await summarizer.visible(context.messages)
    text = await summarizer.write(BRANCH_TASK, messages)
    files = file_lists(messages, context.sources)
    return BranchSummary(text + format_files(files), files, summarizer.usage)
