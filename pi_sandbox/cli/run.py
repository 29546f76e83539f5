"""`pi-sandbox` without a subcommand: choose a front end and run the agent in it."""

import argparse
import asyncio
import gc
import os
import select
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from pi_core.agent.agent import Agent
from pi_core.errors import UserError
from pi_core.events import Event
from pi_core.extension import FlagSpec
from pi_core.frontends.attachments import first_prompts
from pi_core.frontends.base import Frontend, Prompt
from pi_core.text import plain
from pi_sandbox.access.image_jail import fit_confined
from pi_sandbox.assembly import assemble
from pi_sandbox.cli.options import Parser, make_config, make_parser, read_again
from pi_sandbox.cli.subcommands import mistaken_command
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.launcher.zygote_process import ZygoteProcess
from pi_sandbox.packages import programs
from pi_sandbox.places import Places

MAX_PIPED_BYTES = 64 << 20
_SILENT_PIPE_SECONDS = 2
_WAITING = "pi-sandbox: waiting for standard input to end. If nothing is to come from there, add </dev/null."


def run(arguments: list[str], zygote: ZygoteProcess) -> int:
    parser = make_parser()
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if options.version:
        from importlib.metadata import version

        print(version("pi-sandbox"))
        return 0
    if options.list_models is not None:
        from pi_core.providers.listing import format_models
        from pi_core.providers.models import Models

        models = Models(Places.find(agent_dir=options.agent_dir).agent_dir, os.environ)
        print(format_models(models.available(), options.list_models))
        return 0
    if options.export:
        return _export(options.export, options.words + unknown)
    if options.words and not (options.print or options.mode != "text" or "--" in arguments):
        # After a flag that only an extension knows, the word may be its value.
        first = options.words[0]
        if (not unknown or first == arguments[0]) and (mistake := mistaken_command(first)):
            raise UserError(mistake)
    piped = None if options.mode == "rpc" or os.isatty(0) else _read_piped()
    # Not asyncio.run, whose clean-up would wait for threads that are blocked on input.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop.run_until_complete(_serve(parser, arguments if unknown else None, options, piped, Zygote(zygote)))


def _export(file: str, rest: list[str]) -> int:
    from pi_core.sessions.export import export_html
    from pi_core.sessions.session import Session

    if len(rest) > 1:
        raise UserError("--export takes a session file, and at most a path for the page.")
    print(f"Saved as {plain(export_html(Session.read(Path(os.path.expanduser(file))), ''.join(rest), Path.cwd()))}")
    return 0


def _read_piped() -> str:
    """All of it, however slow, since a prompt without the build log that it asks about would get a wrong answer."""
    data, told = bytearray(), False
    while sys.stdin and len(data) <= MAX_PIPED_BYTES:
        if not select.select([0], [], [], None if told else _SILENT_PIPE_SECONDS)[0]:
            told = True
            if sys.stderr:
                print(_WAITING, file=sys.stderr)
        elif chunk := os.read(0, 1 << 20):
            data += chunk
        else:
            break
    if len(data) > MAX_PIPED_BYTES:
        raise UserError(f"The piped input is over {MAX_PIPED_BYTES >> 20} MB. Save it and name the file in the prompt.")
    return data.decode(errors="replace")


def _frontend(options: argparse.Namespace, places: Places, tool_access: str) -> Frontend:
    if options.mode == "text" and not options.print and os.isatty(0) and os.isatty(1):
        from pi_core.frontends.tui.app import Terminal
        from pi_core.frontends.tui.clipboard import Clipboard

        return Terminal(tool_access, options.resume, Clipboard(partial(programs.environment, places), fit_confined))
    if options.resume:
        raise UserError("--resume picks a session in the terminal. Use --continue or --session ID here.")
    if options.mode == "rpc":
        from pi_core.frontends.rpc import RpcMode

        return RpcMode()
    if options.mode == "json":
        from pi_core.frontends.json_mode import JsonMode

        return JsonMode()
    from pi_core.frontends.print_mode import PrintMode

    return PrintMode()


def _note_unknown_tools(agent: Agent) -> None:
    """The tools of MCP servers are known only when the first run starts, which waits for them."""

    def note(of_servers: bool) -> None:
        for name in agent.toolset.unknown_names():
            if ("mcp" in name or name == "tool_search") == of_servers:
                agent.ui.notify(None, f"No tool matches {name!r}. Check --tools and --exclude-tools.", "warning")

    def hear(event: Event) -> None:
        if event.type == "agent_start":
            unsubscribe()
            note(of_servers=True)

    note(of_servers=False)
    unsubscribe = agent.subscribe(hear)


def _note_unmet_looks(agent: Agent, options: argparse.Namespace) -> None:
    if options.tui_mode == "fullscreen":
        agent.ui.notify(None, "There is no fullscreen mode. The conversation stays in the terminal's own scrollback.")
    themes = agent.resources.themes
    if options.use_theme and not themes.keys() >= set(options.use_theme.split("/")) - {"system"}:
        agent.ui.notify(
            None, f"--use-theme {options.use_theme} was not found. Choose from: {', '.join(themes)}.", "warning"
        )


async def _serve(
    parser: Parser, unread: list[str] | None, options: argparse.Namespace, piped: str | None, zygote: Zygote
) -> int:
    """`unread` is the command line, when it holds flags that only an extension can know."""
    config = make_config(options)
    prompts: list[Prompt] = []

    def read_flags_and_prompts(flags: Sequence[FlagSpec]) -> dict[str, bool | str]:
        """Only the extensions' flags tell which words are prompts."""
        words, values = read_again(parser, unread, reversed(flags)) if unread else (options.words, {})
        if words and options.mode == "rpc":
            raise UserError('RPC mode takes no prompt or @file here. Send {"type": "prompt", "message": "..."}.')
        files = [word[1:] for word in words if word.startswith("@")]
        messages = [word for word in words if not word.startswith("@")]
        prompts.extend(first_prompts(messages, files, piped, config.places.project, fit_confined))
        return values

    make_ui = partial(_frontend, options, config.places)
    async with assemble(replace(config, read_flags=read_flags_and_prompts), make_ui, zygote) as (agent, _):

        async def start() -> list[Prompt]:
            if options.name:
                agent.set_session_name(options.name)
            await agent.lifecycle.start()
            if options.tools or options.exclude_tools:
                _note_unknown_tools(agent)
            if agent.ui.mode == "tui":
                _note_unmet_looks(agent, options)
            gc.freeze()
            gc.set_threshold(5_000)  # Any rarer, and dead cycles pin the heap for thousands of turns.
            gc.enable()
            return prompts

        assert isinstance(agent.ui, Frontend)
        return await agent.ui.run(agent, start)
