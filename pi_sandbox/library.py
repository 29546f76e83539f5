"""An agent with sandboxed extensions inside another program, with the command line's defaults."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import get_args

import anyio

from pi_core.agent.agent import Agent
from pi_core.errors import UserError
from pi_core.events import Event
from pi_core.extension import FlagSpec
from pi_core.messages import AssistantMessage, ImageContent, Message, text_of
from pi_core.model import ThinkingLevel
from pi_core.ui import Dialog, ExtensionFailure, Ui
from pi_sandbox.assembly import Config, SessionChoice, assemble
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places
from pi_sandbox.trust.admission import AdmissionOptions
from pi_sandbox.trust.policy import ToolAccess

__all__ = ["Dialog", "EmbeddedAgent", "ExtensionFailure", "Ui", "UserError", "open_agent"]

StrPath = str | PathLike[str]


class EmbeddedAgent:
    def __init__(self, core: Agent) -> None:
        # What the front ends drive. Its interface may change between releases.
        self.core = core
        self._turn = anyio.Lock()

    async def prompt(self, text: str, images: Sequence[ImageContent] = ()) -> str:
        """Send a prompt or /command, wait until the agent has settled and give its answer. Raises UserError."""
        async with self._turn:
            return await self._answer(text, images)

    async def _answer(self, text: str, images: Sequence[ImageContent]) -> str:
        core = self.core
        await core.wait_for_idle()
        earlier = self._last_reply()
        try:
            await core.submit(text, images, "interactive", "followUp")
            await core.wait_for_idle()
        except anyio.get_cancelled_exc_class():
            core.abort()
            raise
        if core.failure:
            raise UserError(core.failure)
        reply = self._last_reply()
        return text_of(reply.content) if reply and reply is not earlier else ""

    def abort(self) -> None:
        """Stop whatever is running. `prompt` then raises UserError."""
        self.core.abort()

    def subscribe(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Hear the events of JSON mode as they happen. Returns the function that ends it."""
        return self.core.subscribe(listener)

    @property
    def messages(self) -> list[Message]:
        """The conversation. Do not change the messages."""
        return list(self.core.session.messages)

    @property
    def session_file(self) -> Path | None:
        """Where the session is stored."""
        return self.core.session.path

    def _last_reply(self) -> AssistantMessage | None:
        return next((message for message in reversed(self.core.session.messages) if message.role == "assistant"), None)


@asynccontextmanager
async def open_agent(
    *,
    model: str | None = None,
    cwd: StrPath | None = None,
    agent_dir: StrPath | None = None,
    extensions: Sequence[StrPath] = (),
    discover: bool = True,
    approve: bool = False,
    grants: Mapping[str, Sequence[str]] | None = None,
    flags: Mapping[str, bool | str] | None = None,
    extension_timeout: float | None = None,
    tool_access: ToolAccess | None = None,
    allow: Sequence[str] = (),
    thinking: ThinkingLevel | None = None,
    session: StrPath | bool = True,
    ui: Ui | None = None,
    unconfined: bool = False,
) -> AsyncIterator[EmbeddedAgent]:
    """Start the extensions and a session, and end both on leaving. Raises UserError."""
    if any(isinstance(items, str | PathLike) for items in (extensions, allow, *(grants or {}).values())):
        raise UserError('Give lists, as in extensions=["guard.py"] and grants={"guard": ["steer"]}.')
    if cwd and not Path(cwd).is_dir():
        raise UserError(f"cwd {fspath(cwd)} is not a folder. Make it first.")
    if thinking and thinking not in get_args(ThinkingLevel):
        raise UserError(f"thinking is {thinking!r}. Use one of: {', '.join(get_args(ThinkingLevel))}.")
    config = Config(
        places=Places.find(Path(cwd) if cwd else None, Path(agent_dir) if agent_dir else None),
        model=model,
        thinking=thinking,
        tool_access=tool_access,
        allow=list(allow),
        unconfined=unconfined,
        read_flags=partial(_checked_flags, flags or {}),
        session=SessionChoice(save=session) if isinstance(session, bool) else SessionChoice(session=fspath(session)),
        admission=AdmissionOptions(
            extensions=[str(Path(path).absolute()) for path in extensions],
            no_extensions=not discover,
            approve=approve or None,
            grants=[f"{name}={permission}" for name, granted in (grants or {}).items() for permission in granted],
            timeout=extension_timeout,
        ),
    )
    async with _zygote() as zygote, assemble(config, lambda _: ui or Ui(), zygote) as (agent, _):
        try:
            await agent.lifecycle.start()
            yield EmbeddedAgent(agent)
        finally:
            await agent.lifecycle.shutdown()


@asynccontextmanager
async def _zygote() -> AsyncIterator[Zygote]:
    zygote = Zygote()
    try:
        yield zygote
    finally:
        with anyio.CancelScope(shield=True):
            await zygote.aclose()


def _checked_flags(flags: Mapping[str, bool | str], known: Sequence[FlagSpec]) -> Mapping[str, bool | str]:
    """A misspelt flag could leave a limit unset."""
    kinds = {flag.name: flag.type for flag in known}
    for name, value in flags.items():
        if name not in kinds:
            raise UserError(f'No extension has the flag "{name}". They have: {", ".join(kinds) or "none"}.')
        if not isinstance(value, bool if kinds[name] == "boolean" else str):
            raise UserError(f'The flag "{name}" takes a {kinds[name]}, not {value!r}.')
    return flags
