"""The command line. It is read twice: once to start, and again when the extensions' flags are known."""

import argparse
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, get_args

from pi_core.agent.toolset import ToolChoice
from pi_core.errors import UserError
from pi_core.extension import FlagSpec
from pi_core.model import ThinkingLevel
from pi_core.resources.loader import ResourceOptions
from pi_sandbox.assembly import Config, SessionChoice
from pi_sandbox.cli.subcommands import SUBCOMMANDS
from pi_sandbox.places import Places
from pi_sandbox.trust.admission import AdmissionOptions
from pi_sandbox.trust.policy import ToolAccess

_FLAG_PREFIX = "flag:"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See pi-sandbox --help.")


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above zero")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def make_parser() -> Parser:
    parser = Parser(
        prog="pi-sandbox",
        usage="pi-sandbox [options] [@FILE ...] [PROMPT ...]\n       pi-sandbox COMMAND [--help]",
        description="A coding agent whose tools, extensions and MCP servers run in kernel jails.",
        epilog="commands:\n" + "\n".join(f"  {name:12}{words}" for name, words in SUBCOMMANDS.items()),
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=110, max_help_position=36),
        allow_abbrev=False,
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    add = parser.add_argument
    add("-p", "--print", action="store_true", help="answer the prompts and exit")
    add("--mode", choices=("text", "json", "rpc"), default="text", help="what goes to standard output")
    add("-v", "--version", action="store_true", help="show the version")
    add("--agent-dir", metavar="DIR", type=Path, help="use this in place of ~/.pi/agent")
    # Pi's flags for things that never happen here.
    add("--offline", "--verbose", action="store_true", help=argparse.SUPPRESS)
    add("--tui-mode", choices=("regular", "fullscreen"), help=argparse.SUPPRESS)

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="PROVIDER/ID", help="the model, or replay:FILE for a script of replies")
    add("--provider", metavar="NAME", help="the provider to look for the model in")
    add("--models", type=_names, metavar="PATTERNS", help="the models that Ctrl+P cycles through, as names or globs")
    add("--api-key", metavar="KEY", help="the key; other users can see it, so prefer the provider's variable")
    add("--thinking", choices=get_args(ThinkingLevel), metavar="LEVEL", help=", ".join(get_args(ThinkingLevel)))
    add("--list-models", nargs="?", const="", metavar="SEARCH", help="list the models that have a key")

    add = parser.add_argument_group("session").add_argument
    add("-c", "--continue", dest="latest", action="store_true", help="continue this folder's latest session")
    add("-r", "--resume", action="store_true", help="pick a session to resume")
    add("--session", metavar="PATH|ID", help="open this session")
    add("--session-id", metavar="ID", help="open this folder's session with that id, or start it")
    add("--fork", metavar="PATH|ID", help="continue a copy of this session")
    add("--session-dir", metavar="DIR", help="keep sessions here")
    add("--no-session", action="store_true", help="store nothing")
    add("-n", "--name", help="name the session")
    add("--export", metavar="FILE", help="save a session file as HTML, named by the next argument")

    add = parser.add_argument_group("extensions").add_argument
    add(
        "-e",
        "--extension",
        action="append",
        default=[],
        metavar="PATH",
        help="load an extension, or npm:NAME or git:URL",
    )
    add("-ne", "--no-extensions", action="store_true", help="load only those given with -e")
    add("--no-mcp", action="store_true", help="start no MCP server")
    add("-a", "--approve", action="store_true", default=None, help="load the project's .pi, granting no permissions")
    add("-na", "--no-approve", dest="approve", action="store_false", help="load nothing from the project's .pi")
    add("--grant", action="append", default=[], metavar="NAME=PERM,PERM", help="add permissions for this run")
    add("--extension-timeout", type=_seconds, metavar="SECONDS", help="the deadline of each handler (10)")
    add("--trace", action="store_true", help="show each handler's time and change")
    add("--unconfined", action="store_true", help="no jail for your own extensions, nor for tools if none works")

    add = parser.add_argument_group("tools").add_argument
    add("--tool-access", choices=get_args(ToolAccess), help="what the tools may touch (workspace)")
    add(
        "--allow",
        action="append",
        default=[],
        metavar="KIND:VALUE",
        help="open a path, host, socket or variable, as in net:example.com",
    )
    add("-t", "--tools", type=_names, metavar="NAMES", help="use only these, or adjust with +name and -name")
    add("-xt", "--exclude-tools", type=_names, default=[], metavar="NAMES", help="leave these out")
    add("-nt", "--no-tools", action="store_true", help="use no tools")
    add("-nbt", "--no-builtin-tools", action="store_true", help="use only extensions' tools")

    add = parser.add_argument_group("resources").add_argument
    add("--system-prompt", metavar="TEXT|FILE", help="replace the system prompt")
    add("--append-system-prompt", action="append", default=[], metavar="TEXT|FILE", help="add to the system prompt")
    for kind, short in (("skill", ["-ns"]), ("prompt-template", ["-np"]), ("theme", [])):
        add(f"--{kind}", action="append", default=[], metavar="PATH", help=f"load a {kind.replace('-', ' ')}")
        add(*short, f"--no-{kind}s", action="store_true", help=f"load only those given with --{kind}")
    add("--use-theme", metavar="NAME", help="the theme for this run")
    add("-nc", "--no-context-files", action="store_true", help="leave out AGENTS.md and CLAUDE.md")
    return parser


def read_again(
    parser: Parser, arguments: list[str], flags: Iterable[FlagSpec]
) -> tuple[list[str], dict[str, bool | str]]:
    """The prompts and files, and the values of the extensions' flags. Ours keep their meaning."""
    for flag in flags:
        with suppress(argparse.ArgumentError):
            action = "store_true" if flag.type == "boolean" else "store"
            parser.add_argument(f"--{flag.name}", dest=_FLAG_PREFIX + flag.name, action=action, default=None)
    options = parser.parse_intermixed_args(arguments)
    given = {
        key.removeprefix(_FLAG_PREFIX): value for key, value in vars(options).items() if key.startswith(_FLAG_PREFIX)
    }
    return options.words, {name: value for name, value in given.items() if value is not None}


def _tool_choice(options: argparse.Namespace) -> ToolChoice:
    named = options.tools or []
    only = [name for name in named if name[0] not in "+-"]
    added = [name[1:] for name in named if name[0] == "+"]
    return ToolChoice(
        only=only + added if only or options.no_tools or options.tools == [] else None,
        added=added,
        excluded=options.exclude_tools + [name[1:] for name in named if name[0] == "-"],
        builtin=not options.no_builtin_tools,
    )


def make_config(options: argparse.Namespace) -> Config:
    return Config(
        places=Places.find(agent_dir=options.agent_dir),
        model=options.model,
        provider=options.provider,
        api_key=options.api_key,
        models=options.models,
        thinking=options.thinking,
        tool_access=options.tool_access,
        allow=options.allow,
        unconfined=options.unconfined,
        trace=options.trace,
        tools=_tool_choice(options),
        session=SessionChoice(
            save=not options.no_session,
            folder=options.session_dir,
            session=options.session,
            fork=options.fork,
            session_id=options.session_id,
            latest=options.latest,
        ),
        admission=AdmissionOptions(
            extensions=options.extension,
            no_extensions=options.no_extensions,
            servers=[] if options.no_mcp else None,
            approve=options.approve,
            grants=options.grant,
            timeout=options.extension_timeout,
        ),
        resources=ResourceOptions(
            system_prompt=options.system_prompt,
            append_system_prompt=options.append_system_prompt,
            skills=options.skill,
            prompt_templates=options.prompt_template,
            themes=options.theme,
            use_theme=options.use_theme,
            no_skills=options.no_skills,
            no_prompt_templates=options.no_prompt_templates,
            no_themes=options.no_themes,
            no_context_files=options.no_context_files,
        ),
    )
