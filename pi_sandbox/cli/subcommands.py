"""The names of the subcommands. Each is a module of `cli.commands`."""

SUBCOMMANDS = {
    "demo": "show the sandbox at work, with no key",
    "doctor": "report what this machine enforces",
    "trust": "decide about this project's extensions",
    "grant": "give an extension permissions",
    "revoke": "take permissions back",
    "allow": "let the agent's tools use a path, host, socket, variable or command",
    "diff": "show what the last run changed",
    "undo": "take a run's changes back",
    "extensions": "list, enable or disable extensions",
    "audit": "show the audit log",
    "install": "install extensions and Pi packages",
    "list": "list what is installed",
    "update": "update installed extensions",
    "remove": "remove installed extensions",
    "uninstall": "the same as remove",
    "mcp": "add, list or sign in to MCP servers",
    "new": "make an extension with a test",
    "check": "show what an extension asks for and registers",
    "setup": "set up TypeScript extensions",
}
# Commands of Pi and of similar programs, with what to do here. A name in SUBCOMMANDS wins.
_ELSEWHERE = {
    **dict.fromkeys(("auth", "login", "logout"), "Start pi-sandbox and use /login or /logout."),
    **dict.fromkeys(("config", "settings"), "Use `pi-sandbox extensions`, or /settings in a session."),
    "ls": "Use `pi-sandbox list`.",
    "upgrade": "Use `pi-sandbox update` for extensions, and pip for pi-sandbox itself.",
    "models": "Use `pi-sandbox --list-models`.",
    "resume": "Use `pi-sandbox --resume`.",
    "version": "Use `pi-sandbox --version`.",
    **dict.fromkeys(("help", "init", "status"), "`pi-sandbox --help` lists the commands."),
}


def mistaken_command(word: str) -> str | None:
    """What to tell a user whose prompt starts with this argument, if it was probably meant as a command."""
    name = word.lower()
    if not name.replace("-", "").isalpha() or len(name) > 20:
        return None
    from difflib import get_close_matches

    known = [*SUBCOMMANDS, *_ELSEWHERE]
    close = get_close_matches(name, known, 1, 0.78) or [other for other in known if sorted(other) == sorted(name)]
    if not close:
        return None
    if word in SUBCOMMANDS:
        cause = f"The command {word} must come before any option."
    else:
        advice = f"Did you mean `pi-sandbox {close[0]}`?" if close[0] in SUBCOMMANDS else _ELSEWHERE[close[0]]
        cause = f"There is no command {word}. {advice}"
    return f"{cause} To send it to the model, put -- in front of it."
