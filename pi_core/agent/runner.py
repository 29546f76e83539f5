"""Starts a run in the background, feeds it the messages that are queued meanwhile, and settles it."""

from collections.abc import Callable

from pi_core.abort import Signal
from pi_core.agent.project import Project
from pi_core.agent.run import Run, RunParts
from pi_core.agent.span import RunSpan
from pi_core.agent.state import RunState
from pi_core.errors import UserError
from pi_core.events import AgentSettledEvent
from pi_core.messages import Message
from pi_core.ui import Ui


class Runner:
    def __init__(
        self,
        parts: RunParts,
        state: RunState,
        project: Project,
        usual_prompt: Callable[[], str],
        span: RunSpan,
        ui: Ui,
    ) -> None:
        self._parts, self._state, self._project, self._usual_prompt = parts, state, project, usual_prompt
        self._span, self._ui = span, ui
        self._run: Run | None = None
        # An extension's system prompt for the present run.
        self._own_prompt: str | None = None
        # Why the latest run or command failed.
        self.failure: str | None = None

    def system_prompt(self) -> str:
        return self._own_prompt if self._state.running and self._own_prompt is not None else self._usual_prompt()

    def note_failure(self, failure: str | None) -> None:
        self.failure = failure

    def start(self, prompt: str, messages: list[Message], system_prompt: str | None) -> None:
        """For the prompt that is being admitted."""
        signal = self._state.start_run()
        self._run = Run(self._parts, self._project.settings.retry, self.system_prompt, signal)
        self._own_prompt, self.failure = system_prompt, None
        self._span.enter(prompt)
        self._parts.work.spawn(self._run_and_settle, self._run, messages, signal)

    def abort_retry(self) -> None:
        if self._run:
            self._run.abort_retry()

    async def wait_for_run(self) -> None:
        """Until the present run has settled, if there is one."""
        run = self._run
        await self._parts.work.until(lambda: run is None or self._run is not run)

    async def _run_and_settle(self, run: Run, messages: list[Message], signal: Signal) -> None:
        state = self._state
        try:
            while messages:
                messages = await self._answer(run, messages, signal)
            await self._finish(signal)
            state.take("settle")
            await self._parts.bus.emit(AgentSettledEvent(signal.aborted), signal if signal.aborted else None)
        finally:
            self._run = None
            state.take("end")

    async def _answer(self, run: Run, messages: list[Message], signal: Signal) -> list[Message]:
        """Returns the queued messages to go on with. With none, the state is FINISHING."""
        queues, writable = self._parts.queues, True
        try:
            await run.answer(messages)
            self.failure = run.failure
        except UserError as error:
            writable = False  # Such as a full disk, which would lose the queued messages too.
            self._report(error)
        await self._parts.work.let_messages_in()
        await self._state.wait_to("finish", undo="done")
        if not (len(queues) and writable) or signal.aborted:
            return []
        messages = queues.take("steer") or queues.take("followUp")
        self._state.take("done")
        return messages

    async def _finish(self, signal: Signal) -> None:
        for message in self._parts.queues.take_passive():
            try:
                await self._parts.recorder.store(message, signal)
            except UserError as error:
                self._report(error)
        try:
            await self._span.leave()
        except UserError as error:
            self._report(error)

    def _report(self, error: UserError) -> None:
        self.failure = str(error)
        self._ui.notify(None, self.failure, "error")
