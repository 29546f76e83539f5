"""Requests that send messages, start or stop a run, or replace the session."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from pi_core.agent.conversation import Conversation
from pi_core.agent.lifecycle import Lifecycle
from pi_core.agent.prompts import Prompts
from pi_core.agent.queues import Queues
from pi_core.agent.work import Work
from pi_core.events import Compaction
from pi_core.messages import text_of
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.wire import requests as r


class ControlRequests(Struct, frozen=True, kw_only=True):
    caller: Caller
    # Runs and session changes that extensions may start between two prompts of the user's.
    most_actions: int
    conversation: Conversation
    prompts: Prompts
    queues: Queues
    lifecycle: Lifecycle
    work: Work
    is_running: Callable[[], bool]
    summarize: Callable[[str | None], Awaitable[Compaction]]
    abort_run: Callable[[], None]
    quit: Callable[[], None]

    async def send_message(self, request: r.SendMessage) -> None:
        message = request.message.as_message()
        self.caller.quota.spend_session_space(request)
        if request.deliver_as == "nextTurn":
            self.queues.add_to_next_prompt(message)
            return
        answered = starts = bool(request.trigger_turn)
        if request.trigger_turn is None and self.is_running() and "control" in self.caller.grants.held:
            # A queued message can keep the run going, so past the limit it is only stored.
            answered = self.prompts.unattended_actions < self.most_actions
        if answered:
            await self._act(self.prompts.add_message, message, request.deliver_as, starts)
        else:
            await self._detached(self.prompts.add_message, message, None, starts)

    async def send_user_message(self, request: r.SendUserMessage) -> None:
        self.caller.quota.spend_session_space(request)
        content = request.content
        images = [] if isinstance(content, str) else [block for block in content if block.type == "image"]
        await self._act(self.prompts.submit, text_of(content), images, "extension", request.deliver_as or "followUp")

    async def compact(self, request: r.Compact) -> Any:
        return await self._act(self.summarize, request.custom_instructions)

    async def new_session(self, request: r.NewSession) -> bool:
        path = self.conversation.session.path
        return bool(await self._act(self.lifecycle.new_session, str(path) if path and request.linked else None))

    async def fork(self, request: r.Fork) -> bool:
        return await self._act(self.lifecycle.fork, request.entry_id, request.position) is not None

    async def navigate_tree(self, request: r.NavigateTree) -> bool:
        return await self._act(self.lifecycle.navigate_tree, request.target_id, request.summarize) is not None

    async def reload(self, request: r.Reload) -> None:
        await self._act(self.lifecycle.reload)

    def abort(self, request: r.Abort) -> None:
        self.abort_run()

    def shutdown(self, request: r.Shutdown) -> None:
        self.quit()

    async def _act(self, function: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        self.prompts.count_unattended_action(self.most_actions)
        return await self._detached(function, *arguments)

    async def _detached(self, function: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Run to the end as the agent's own work, since a worker that dies or cancels must not leave it half done."""
        done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        async def work() -> None:
            try:
                result = await function(*arguments)
            except Exception as error:
                if not done.cancelled():
                    done.set_exception(error)
                else:
                    self.caller.reporter.report("request", str(error))
            else:
                if not done.cancelled():
                    done.set_result(result)

        self.work.spawn_busy(work)
        return await done
