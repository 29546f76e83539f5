"""A real agent with real workers, whose model and user are scripts. It is driven by plain, blocking calls."""

import json
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from anyio.from_thread import BlockingPortal, start_blocking_portal

from pi_core.agent.user_bash import run_user_bash
from pi_core.errors import UserError
from pi_core.events import Compaction
from pi_core.extension import Extension, ExtensionError, RenderKind
from pi_core.messages import Message, ToolResultMessage, text_of
from pi_core.model import ModelRequest
from pi_core.sessions.entries import Entry
from pi_core.tool import BashResult
from pi_sandbox.host.extension.sandboxed import SandboxedExtension
from pi_sandbox.library import EmbeddedAgent, StrPath, open_agent
from pi_sandbox.testing.ui import Answer, ScriptedUi

T = TypeVar("T")
# A text, or a reply as in a replay script, such as {"calls": [["bash", {"command": "ls"}]]}.
Reply = str | Mapping[str, Any]
_AFTER_THE_SCRIPT = ["Done."] * 50
# All that the agent sees of the real environment. PIP_ and UV_ say where dependencies come from.
_KEPT_NAMES = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "TMPDIR")
_KEPT_PREFIXES = ("PI_SANDBOX_", "PIP_", "UV_")


class ToolOutcome(msgspec.Struct, frozen=True):
    """A tool's result, as it was stored for the model."""

    name: str
    text: str
    is_error: bool
    details: Any


class ScriptedAgent:
    def __init__(self, portal: BlockingPortal, agent: EmbeddedAgent, ui: ScriptedUi, script: Path) -> None:
        self._portal, self._agent, self._core, self._script = portal, agent, agent.core, script
        self.ui, self.project = ui, agent.core.cwd
        self._requests: list[ModelRequest] = []
        self._errors_read = 0

    # What the user and the model do.

    def prompt(self, text: str, *replies: Reply) -> str:
        """Send a prompt or /command and give the final answer. The model plays `replies`, then says "Done."."""
        return self._run(lambda: self._agent.prompt(text), replies)

    def call(self, tool: str, /, **arguments: Any) -> ToolOutcome:
        """Have the model call one tool."""
        earlier = len(self.tool_results)
        self.prompt(f"Use {tool}.", {"calls": [[tool, arguments]]})
        if not self.tool_results[earlier:]:
            raise UserError(f"{tool} was never called: an extension took over the prompt or the reply.")
        return self.tool_results[earlier]

    def user_bash(self, command: str) -> BashResult:
        """Type a `!` command, which runs outside the jail."""

        async def run() -> BashResult:
            with self._core.operation() as signal, _environment(self._script.parent / "home", {}):
                return await run_user_bash(self._core, command, False, lambda _: None, signal)

        return self._run(run)

    def press(self, key: str) -> None:
        """Press an extension's shortcut."""
        self._run(lambda: self._owner(key, lambda one: one.shortcuts).run_shortcut(key))

    def completions(self, command: str, prefix: str = "") -> list[str]:
        """What Tab offers after `/command prefix`."""
        found = self._run(lambda: self._owner(command, lambda one: one.commands).complete(command, prefix))
        return [item.value for item in found]

    def render(self, kind: RenderKind, name: str, subject: Any, expanded: bool = False) -> list[str] | None:
        """The lines that a renderer draws for a tool call, a tool result message, a custom message or an entry."""
        return self._run(
            lambda: self._owner((kind, name), lambda one: one.renderers).render(kind, name, subject, expanded)
        )

    def compact(self, *replies: Reply) -> Compaction:
        """`/compact`. The model's `replies` are the summary."""
        return self._run(self._core.compact, replies)

    def new_session(self) -> bool:
        """`/new`. False when an extension cancelled it."""
        return self._run(lambda: self._core.lifecycle.new_session())

    def go_to(self, entry_id: str) -> bool:
        """`/tree`. False when an extension cancelled it."""
        return self._run(lambda: self._core.lifecycle.navigate_tree(entry_id)) is not None

    def reload(self) -> None:
        """`/reload`: new workers in the same session, as after quitting and resuming."""
        self._run(lambda: self._core.lifecycle.reload())

    def wait_until(self, condition: Callable[[], object], seconds: float = 10) -> None:
        """Wait for background work to make `condition()` true."""
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"The condition was still false after {seconds:g} s. Errors: {self.errors}")
            time.sleep(0.005)

    # What happened.

    @property
    def requests(self) -> list[ModelRequest]:
        """Each request that reached the model, with its `system_prompt`, `messages` and `tools`."""
        return [*self._requests, *self._core.models.replayed]

    @property
    def sent(self) -> str:
        """All the text in the last request's body, a piece on each line; empty when there was none."""
        replay = self._core.models.replay
        return "\n".join(_strings(replay.bodies[-1])) if replay and replay.requests else ""

    @property
    def tool_results(self) -> list[ToolOutcome]:
        """Every tool result in the session."""
        messages = [entry.message for entry in self.entries if entry.type == "message"]
        return [_outcome(message) for message in messages if message.role == "toolResult"]

    @property
    def messages(self) -> list[Message]:
        """The conversation as it is stored."""
        return self._agent.messages

    @property
    def entries(self) -> list[Entry]:
        """The session's entries."""
        return list(self._core.session.entries)

    @property
    def notices(self) -> list[str]:
        """The text of each notice."""
        return list(self.ui.notices)

    @property
    def errors(self) -> list[str]:
        """The extensions' failures and refusals. One that a test has not read here fails the test."""
        failures = list(self.ui.failures)
        self._errors_read = len(failures)
        return list(map(str, failures))

    @property
    def log(self) -> str:
        """What the extensions have printed."""
        return self._portal.call(lambda: "".join(one.health().log for one in self._core.extensions.active))

    def _unnoticed(self) -> list[str]:
        return [f"{one.traceback}{one}" for one in self.ui.failures[self._errors_read :]] + self.ui.misfits

    def _owner(self, key: object, table: Callable[[Extension], Iterable[object]]) -> Extension:
        for extension in reversed(self._core.extensions.active):
            if key in table(extension):
                return extension
        raise UserError(f"No extension has registered {key}.")

    def _run(self, act: Callable[[], Awaitable[T]], replies: Sequence[Reply] = ()) -> T:
        async def run() -> T:
            core = self._core
            await core.wait_for_idle()
            self._requests += core.models.replayed
            core.models.resolve(_write_script(self._script, replies))
            result = await act()
            await core.wait_for_idle()
            await _updates_delivered(core.extensions.active)
            return result

        return self._portal.call(run)


@contextmanager
def scripted_agent(
    folder: Path,
    *extensions: StrPath,
    grants: Sequence[str] | None = None,
    answers: Iterable[Answer] | None = None,
    files: Mapping[str, str] | None = None,
    flags: Mapping[str, bool | str] | None = None,
    env: Mapping[str, str] | None = None,
    settings: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    unconfined: bool = False,
) -> Iterator[ScriptedAgent]:
    """An agent whose home and project are in `folder`.

    The extensions are the user's own, with what their manifests ask for. With `grants` they are the project's
    instead, and have exactly those.
    """
    home, project, script, ui = folder / "home", folder / "project", folder / "script.json", ScriptedUi(answers)
    # Short conversations can be compacted too.
    _write(home / ".pi/agent/settings.json", json.dumps({"compaction": {"keepRecentTokens": 1}, **(settings or {})}))
    project.mkdir(exist_ok=True)
    for name, text in (files or {}).items():
        _write(project / name, text)
    own = [Path(path) for path in extensions]
    theirs = {} if grants is None else {_copy(path, project / ".pi" / "extensions"): grants for path in own}
    with start_blocking_portal() as portal, ExitStack() as stack:
        opening = open_agent(
            model=_write_script(script, ()),
            cwd=project,
            extensions=[] if theirs else own,
            approve=True,
            grants=theirs,
            flags=flags,
            extension_timeout=timeout,
            ui=ui,
            unconfined=unconfined,
        )
        with _environment(home, env or {}):
            agent = stack.enter_context(portal.wrap_async_context_manager(opening))
        yield ScriptedAgent(portal, agent, ui, script)


async def _updates_delivered(extensions: Sequence[Extension]) -> None:
    """The agent does not wait for the handlers of streamed updates, but a test must. Any call queues behind them."""
    for extension in extensions:
        streams = extension.handlers.keys() & {"message_update", "tool_execution_update"}
        if streams and isinstance(extension, SandboxedExtension) and extension.runner.is_ready:
            with suppress(ExtensionError):
                await extension.flush(min(streams))


@contextmanager
def _environment(home: Path, extra: Mapping[str, str]) -> Iterator[None]:
    """The agent copies the environment as it starts, so it never learns of the real home or keys."""
    real = dict(os.environ)
    kept = {name: value for name, value in real.items() if name in _KEPT_NAMES or name.startswith(_KEPT_PREFIXES)}
    os.environ.clear()
    try:
        os.environ.update({**kept, **extra, "HOME": str(home)})
        yield
    finally:
        os.environ.clear()
        os.environ.update(real)


def _copy(path: Path, folder: Path) -> str:
    """Gives the extension's name."""
    folder.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        shutil.copytree(path, folder / path.name, ignore=shutil.ignore_patterns(".git", ".venv"))
    else:
        shutil.copy(path, folder)
    return path.name if path.is_dir() else path.stem


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def _write_script(path: Path, replies: Sequence[Reply]) -> str:
    """Gives the model's name."""
    _write(path, json.dumps([*replies, *_AFTER_THE_SCRIPT]))
    return f"replay:{path}"


def _outcome(message: ToolResultMessage) -> ToolOutcome:
    return ToolOutcome(message.tool_name, text_of(message.content), message.is_error, message.details)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
