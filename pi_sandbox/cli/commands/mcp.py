"""Add, remove and list MCP servers, or sign in to one."""

import argparse
import json
import re
from pathlib import Path
from typing import Any, get_args

from pi_core.errors import UserError
from pi_core.files import parse_json, read_text
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore
from pi_sandbox.packages import servers
from pi_sandbox.packages.discovery import Found
from pi_sandbox.places import Places
from pi_sandbox.trust import decisions, grants

_OAUTH = {
    "client-id": "clientId",
    "client-secret": "clientSecret",
    "callback-port": "callbackPort",
    "client-name": "clientName",
    "client-registration": "clientRegistration",
}


def main(argv: list[str]) -> int:
    ours, command = _split(argv) if argv[:1] == ["add"] else (argv or ["list"], [])
    if len(command) == 1 and command[0].startswith(("http://", "https://")):
        raise UserError(f"{command[0]} is an address, not a command. Write: pi-sandbox mcp add NAME --url URL")
    arguments = _parser().parse_args(ours)
    if arguments.action == "add":
        _add(arguments, command)
    elif arguments.action == "remove":
        _remove(arguments)
    elif arguments.action == "logout":
        _logout(arguments)
    else:
        from pi_sandbox.cli.commands.mcp_session import run

        return run(arguments)
    return 0


def _split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and the server's command, which starts after `--` or at the first word after its name."""
    words, is_value = 0, False
    for index, word in enumerate(argv):
        words += not (is_value or word.startswith("-"))
        if word == "--" or words == 3:
            return argv[:index], argv[index + (word == "--") :]
        takes_value = word in ("-e", "-H") or (word.startswith("--") and "=" not in word and word != "--local")
        is_value = takes_value and not is_value
    return argv, []


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("mcp", __doc__)
    actions = parser.add_subparsers(dest="action", required=True)

    def about_one(action: str, words: str) -> argparse.ArgumentParser:
        one = actions.add_parser(action, help=words, allow_abbrev=False)
        one.add_argument("name", help="the server's name")
        one.add_argument("-l", "--local", action="store_true", help="the project's .pi/mcp.json, in place of your own")
        return one

    add = about_one("add", "add or replace a server: NAME -- COMMAND ARGS..., or NAME --url URL").add_argument
    add("-e", "--env", action="append", default=[], metavar="KEY=VALUE", help="a variable for the command")
    add("--cwd", metavar="DIR", help="where the command runs")
    add("--url", help="the address of an HTTP server")
    add("-H", "--header", action="append", default=[], metavar="KEY=VALUE", help="a header for each request")
    add("--bearer-token-env-var", metavar="NAME", help="send that variable as the token")
    for option, key in _OAUTH.items():
        add(f"--oauth-{option}", type=int if option == "callback-port" else str, metavar="VALUE", help=f"set {key}")
    add("--exposure", choices=get_args(servers.Exposure), help="direct: always offer its tools; hidden: never")
    add("--description", metavar="TEXT", help="what it offers, for the model")
    about_one("remove", "remove a server and its grants")
    listing = actions.add_parser("list", help="connect to each server, and show its state and tools")
    listing.add_argument("--json", action="store_true", help="list as JSON")
    login = about_one("login", "sign in with your browser")
    login.add_argument("--timeout", type=float, metavar="SECONDS", help="how long to wait for the browser")
    about_one("logout", "delete the saved sign-in")
    return parser


def _add(arguments: argparse.Namespace, command: list[str]) -> None:
    if bool(command) == bool(arguments.url):
        raise UserError("Give either a command after --, or --url.")
    headers = _pairs(arguments.header, "--header")
    if variable := arguments.bearer_token_env_var:
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    oauth = {key: getattr(arguments, f"oauth_{option.replace('-', '_')}") for option, key in _OAUTH.items()}
    for_http = {"url": arguments.url, "headers": headers, "oauth": {key: one for key, one in oauth.items() if one}}
    for_stdio = {"command": "".join(command[:1]), "args": command[1:], "env": _pairs(arguments.env, "--env")}
    for_stdio["cwd"] = arguments.cwd
    if any((for_http if command else for_stdio).values()):
        raise UserError("--env and --cwd go with a command, and headers, tokens and OAuth with --url.")
    every = for_stdio | for_http | {"exposure": arguments.exposure, "description": arguments.description}
    entry, name = {key: value for key, value in every.items() if value}, arguments.name
    with TrustStore() as store:
        from pi_sandbox.trust.servers import implied, required

        try:
            server = servers.parse(name, entry)
            needs = [*required(server, store.places), *implied(server, store.places)]
        except UserError as error:
            raise UserError(f"{name} was not added: {error}") from None
        file = _file(store.places, arguments.local)
        content = _read(file)
        if twins := [other for other in content["mcpServers"] if other != name and _same_name(other, name)]:
            raise UserError(f"{twins[0]} and {name} would give their tools the same names. Choose another.")
        content["mcpServers"][name] = entry
        _write(file, content)
    say(f"Added {name} to {file}. It {'asks to' if arguments.local else 'may'}:")
    for grant in needs:
        say(f"  - {grants.describe(grant)} [{grant}]")
    say(
        f"{'Approve it with `pi-sandbox trust`, then c' if arguments.local else 'C'}heck it with `pi-sandbox mcp list`."
    )


def _remove(arguments: argparse.Namespace) -> None:
    name = arguments.name
    with TrustStore() as store:
        file = _file(store.places, arguments.local)
        content = _read(file)
        if name not in content["mcpServers"]:
            known = ", ".join(content["mcpServers"]) or "none"
            raise UserError(f"{file} has no server named {name}. It has: {known}. -l means the project's file.")
        removed = _entries(store, name, file)
        del content["mcpServers"][name]
        _write(file, content)
        # The user's entry and the project's share a sign-in if they have the same URL.
        kept = [found.server.url for found in _found(store, name) if found.server and found.path != str(file)]
        _sign_out([server for server in removed if server.url not in kept], store)
        with decisions.editing(store.places) as saved:
            saved.extensions.pop(f"{file}#{name}", None)
            saved.disabled = [key for key in saved.disabled if key != f"{file}#{name}"]
        store.audit.record("grant", f"mcp.{name}", "removed, with its grants")
    say(f"Removed {name}. A running agent needs /reload.")


def _logout(arguments: argparse.Namespace) -> None:
    """Starts no server, so that it also works for one that is turned off or no longer approved."""
    name = arguments.name
    with TrustStore() as store:
        if not (entries := _entries(store, name, _file(store.places, local=True) if arguments.local else None)):
            raise UserError(f"There is no MCP server named {name}. See `pi-sandbox mcp list`.")
        _sign_out(entries, store)
    say(f"Signed out of {name}.")


def _found(store: TrustStore, name: str) -> list[Found]:
    return [found for found in store.extensions() if found.server and found.server.name == name]


def _entries(store: TrustStore, name: str, file: Path | None) -> list[servers.Server]:
    return [one.server for one in _found(store, name) if one.server and (not file or one.path == str(file))]


def _sign_out(entries: list[servers.Server], store: TrustStore) -> None:
    import asyncio

    from pi_sandbox.host.mcp.oauth.tokens import stored_login

    for server in entries:
        if (stored := stored_login(server, store.places)).path.exists():
            asyncio.run(stored.delete())
            store.audit.record("grant", f"mcp.{server.name}", "signed out")


def _pairs(texts: list[str], option: str) -> dict[str, str]:
    pairs = [re.fullmatch(r"([^=:\s]+)(?:=|: *)(.*)", text, re.DOTALL) for text in texts]
    if not all(pairs):
        raise UserError(f"Write {option} as KEY=VALUE.")
    return {pair[1]: pair[2] for pair in pairs if pair}


def _same_name(one: str, other: str) -> bool:
    return one.replace("-", "_") == other.replace("-", "_")


def _file(places: Places, local: bool) -> Path:
    file = places.project / ".pi" / "mcp.json" if local else places.agent_dir / "mcp.json"
    if local and file.resolve() != file:
        raise UserError(f"{file} is a link, or is in one, so it is not changed. Put the file itself there.")
    return file


def _read(file: Path) -> dict[str, Any]:
    content = parse_json(read_text(file), dict[str, Any], file) if file.exists() else {}
    if not isinstance(content.setdefault("mcpServers", {}), dict):
        raise UserError(f"{file}: mcpServers must be an object. Correct it.")
    return content


def _write(file: Path, content: dict[str, Any]) -> None:
    """Whole or not at all, and private unless it was not before, since an entry may hold a secret."""
    import tempfile

    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, prefix=".mcp-", delete=False) as new:
        new.write(json.dumps(content, indent=2, ensure_ascii=False) + "\n")
    if file.exists():
        Path(new.name).chmod(file.stat().st_mode & 0o777)
    Path(new.name).replace(file)
