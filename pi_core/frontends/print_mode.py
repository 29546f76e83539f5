"""`--print`: send the prompts in turn, and print the last answer."""

import os

from pi_core.dispatch import NOTHING_SENT
from pi_core.frontends.base import Start
from pi_core.frontends.headless import Headless
from pi_core.messages import AssistantMessage, failed
from pi_core.text import plain, visible
from pi_core.ui import ExtensionFailure, TextKind


class PrintMode(Headless):
    _quitting = False
    # The cause of the last failure of an extension, which has been printed.
    _reported: str | None = None

    def report(self, failure: ExtensionFailure) -> None:
        super().report(failure)
        self._reported = failure.cause

    def quit(self) -> None:
        self._quitting = True

    async def serve(self, start: Start) -> int:
        agent = self.agent
        earlier = self._last_reply()
        prompts = await start()
        # An extension may have started a run of its own.
        await agent.wait_for_idle()
        any_failed = self._failed(earlier)
        for prompt in prompts:
            if self._quitting:
                break
            before = self._last_reply()
            await agent.submit(prompt.text, prompt.images, "interactive", "followUp")
            await agent.wait_for_idle()
            any_failed |= self._failed(before)
        reply = self._last_reply()
        if reply and reply is not earlier and not failed(reply):
            self.show_answer(reply)
        return int(any_failed)

    def show_answer(self, reply: AssistantMessage) -> None:
        self._write("".join(f"{block.text}\n" for block in reply.content if block.type == "text"))

    def show(self, text: str, kind: TextKind = "text") -> None:
        self._write((visible(text) if kind == "diff" and os.isatty(1) else text).removesuffix("\n") + "\n")

    def _write(self, text: str) -> None:
        self.output.write((plain(text) if os.isatty(1) else text).encode(errors="replace"))

    def _last_reply(self) -> AssistantMessage | None:
        """The reply that the conversation ends with, but for any notes from extensions."""
        last = next((message for message in reversed(self.agent.session.messages) if message.role != "custom"), None)
        return last if isinstance(last, AssistantMessage) else None

    def _failed(self, before: AssistantMessage | None) -> bool:
        """Says what went wrong with a new reply. Other failures have been reported where they happened."""
        reply = self._last_reply()
        if reply is None or reply is before or reply.stop_reason not in ("error", "aborted", "length"):
            return bool(self.agent.failure)
        cut_off = "The answer is incomplete: the model reached its output limit. Ask for less at a time."
        cause = cut_off if reply.stop_reason == "length" else reply.error_message
        if cause and self._reported and cause.startswith(NOTHING_SENT) and cause.endswith(self._reported):
            cause = NOTHING_SENT
        self.notify(None, cause or f"The request ended early ({reply.stop_reason}).", "error")
        return True
