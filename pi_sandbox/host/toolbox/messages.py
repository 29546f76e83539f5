"""What the model and the person are told about the tool jail."""

import shlex

from pi_core.text import one_line
from pi_core.ui import Dialog
from pi_sandbox.access.allowances import KINDS, Allowance
from pi_sandbox.host.guarded import numbered, spelt_out

_RISKS = {
    "read": "What it reads goes to the model.",
    "net": "Whatever the tools can read could be sent there.",
    "socket": "The program behind it acts outside the sandbox.",
    "env": "It looks like a credential, and the model could see its value.",
}


def flag(allowance: Allowance) -> str:
    return f"--allow {shlex.quote(str(allowance))}"


def running(calls: list[str], background: list[str]) -> str:
    parts = list(map(numbered, calls))
    if background or not calls:
        head = "Or a background command wants it." if calls else "A background command wants it."
        parts.append("\n".join([head, *(f"& {spelt_out(one_line(command, 200))}" for command in background)]))
    return "\n\n".join(parts)


def question(wanted: Allowance, doing: str, detail: str, choices: tuple[str, ...]) -> Dialog:
    act = KINDS[wanted.kind][1].format(spelt_out(wanted.value).replace("\n", "‹U+000A›"))
    facts = " ".join(filter(None, (detail and f"{spelt_out(detail)}.", _RISKS.get(wanted.kind))))
    return Dialog("select", f"Let the agent {act}?", "\n\n".join(filter(None, (doing, facts))), choices)


def confirmation(command: str, cwd: object) -> Dialog:
    """Shows every character of the command."""
    warning = (
        "It gets your files, credentials and network, may run project files that the model has changed, "
        "and cannot be undone."
    )
    return Dialog("confirm", "Run this command outside the sandbox?", f"{numbered(command)}\n\nIn {cwd!a}. {warning}")
