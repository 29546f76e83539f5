"""What the model and the person are told about the tool jail."""

import re
from collections.abc import Sequence

from pi_core.ui import Dialog
from pi_sandbox.host.guarded import numbered

_REFUSAL = (
    r"(?i)permission denied|read-only file system|operation not permitted|device or resource busy"
    r"|network is unreachable|could not resolve|name resolution|getaddrinfo|couldn't connect|connection refused"
)
# In the output of a command that succeeded, such words are mostly just some file's text.
_SURE_REFUSAL = r"(?m): (Permission denied|Read-only file system|Network is unreachable)$"


def looks_refused(text: str, failed: bool) -> bool:
    end = text[-4000:]
    if failed:
        return bool(re.search(_REFUSAL, end))
    return ("denied" in end or "only file" in end or "unreachable" in end) and bool(re.search(_SURE_REFUSAL, end))


def explanation(writable: Sequence[str], namespaces: bool, can_ask: bool, saved: Sequence[str]) -> str:
    network = "no network but its own loopback" if namespaces else "no network, not even loopback"
    ways = ["To run a command outside it, call bash with outsideSandbox: true, and the user is asked."] * can_ask
    ways += [f"These exact commands may run with outsideSandbox: true: {list(saved)}."] * bool(saved)
    return (
        f"[Sandbox: this may be its refusal. Tools can write only in {', '.join(writable)}. "
        f"They cannot read credentials, and have {network}. "
        f"{' '.join(ways) or 'If the task needs more, tell the user, who can run `pi-sandbox allow`.'}]"
    )


def confirmation(command: str, cwd: object) -> Dialog:
    """Shows every character of the command."""
    warning = (
        "It gets your files, credentials and network, may run project files that the model has changed, "
        "and cannot be undone."
    )
    return Dialog("confirm", "Run this command outside the sandbox?", f"{numbered(command)}\n\nIn {cwd!a}. {warning}")
