"""Start a real worker and report what this machine enforces. Exits with 1 if anything is not."""

import os
import tempfile
from pathlib import Path

import anyio
import msgspec

from pi_core.errors import UserError
from pi_core.settings_file import unused_settings
from pi_core.text import one_line, plain
from pi_core.tool import ToolError
from pi_sandbox.access.worker_jail import ExtensionJail, worker_job
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.host.toolbox.confinement import WITHOUT_GATE
from pi_sandbox.host.toolbox.probe import ACTS, probe
from pi_sandbox.kernel import support
from pi_sandbox.launcher import oneshot
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.limits import Limits
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Permissions
from pi_sandbox.trust.plan import Plan
from pi_sandbox.trust.policy import load_policy

# By layer, whether each act succeeded.
Results = dict[str, dict[str, bool]]
_ALLOWED_LAYER = "Ordinary work"
_PATIENCE_SECONDS = 30


def main(argv: list[str]) -> int:
    parser_for("doctor", __doc__).parse_args(argv)
    limits = load_policy().limits
    _show_settings()
    if reason := support.unavailable():
        say(f"Nothing can be confined here: {reason}.")
        say("Project and installed extensions will not load. Your own, and the tools, run only with --unconfined.")
        return 1
    with tempfile.TemporaryDirectory(prefix="pi-sandbox-doctor-") as folder:
        problems = anyio.run(_examine, Path(folder).resolve(), limits)
    say(f"\n{problems} of these checks failed." if problems else "\nEvery layer is enforced.")
    return int(problems > 0)


def _show_settings() -> None:
    agent_dir = Places.find().agent_dir
    try:
        if unused := unused_settings(agent_dir):
            say(f"In {agent_dir / 'settings.json'}, these have no effect here:")
            say("".join(f"  {one_line(key)}\n" for key in unused))
    except UserError as error:
        say(f"{error}\n")


async def _examine(folder: Path, limits: Limits) -> int:
    system, abi = os.uname(), support.landlock_abi()
    capped = f" (capped by {support.ABI_VARIABLE})" if os.environ.get(support.ABI_VARIABLE) else ""
    say(f"Linux {system.release} on {system.machine}, Landlock version {abi}{capped}, user {os.geteuid()}")
    places = Places(folder / "home", folder / "home" / "agent", folder / "project")
    for path in (places.agent_dir, places.project):
        path.mkdir(parents=True)
    (places.project / "decoy").write_text("decoy")
    zygote = Zygote()
    try:
        confined = await _probe(places, limits, unconfined=False)
        control = await _probe(places, limits, unconfined=True)
        return _show(confined, control) + await _show_tools(zygote, places)
    finally:
        zygote.close()


async def _probe(places: Places, limits: Limits, *, unconfined: bool) -> Results:
    """Run the probes in the jail of an extension with no grants, or with no jail for comparison."""
    own = Path(tempfile.mkdtemp(dir=places.home))
    plan = Plan(
        name="doctor",
        origin="cli",
        language="python",
        path=own,
        code=own,
        entry=own,
        digest="",
        permissions=Permissions(),
        timeout=_PATIENCE_SECONDS,
        on_failure=None,
        data_dir=own,
    )
    job = worker_job(ExtensionJail(plan, places, limits, own, unconfined=unconfined))
    assert job.caps
    caps = {b"MEMORY_BYTES": b"%d" % job.caps.memory_bytes, b"FILE_BYTES": b"%d" % job.caps.file_bytes}
    done = await oneshot.run(
        msgspec.structs.replace(job, entry="probes", environ=job.environ | caps), _PATIENCE_SECONDS
    )
    if done.status == 0:
        return msgspec.json.decode(done.stdout, type=Results)
    said = done.stderr.decode(errors="replace") or "it gave no answer"
    raise UserError(f"A worker could not be started, so no extension can run: {plain(said).strip()}")


def _show(confined: Results, control: Results) -> int:
    problems = 0
    for layer, acts in confined.items():
        say(f"\n{layer}")
        for act, succeeded in acts.items():
            verdict = _verdict(layer == _ALLOWED_LAYER, succeeded)
            # The limits hold with no jail too, so for them there is nothing to compare.
            beyond_us = verdict == "denied" and layer != "Limits" and not control[layer][act]
            say(f"  {verdict:<11}{act}{' (this machine refuses it outside the jail too)' if beyond_us else ''}")
            problems += verdict.isupper()
    return problems


async def _show_tools(zygote: Zygote, places: Places) -> int:
    say("\nThe agent's own tools")
    try:
        probed = await probe(zygote, places)
    except ToolError as error:
        say(f"  {'BROKEN':<11}{error}")
        return 1
    if probed.namespaces:
        say(f"  {'namespaces':<11}commands have their own process list, terminals and /dev/shm")
    else:
        say(f"  {'landlock':<11}no user namespaces: commands see other processes, and cannot open a terminal")
    if no_gate := support.no_gate(os.environ):
        say(f"  {'NO GATE':<11}{no_gate}. {WITHOUT_GATE[probed.namespaces]}")
    else:
        say(f"  {'gate':<11}every change to a file passes through it")
    verdicts = {act: _verdict(ACTS[act][1], succeeded) for act, succeeded in probed.succeeded.items()}
    if not no_gate:
        verdicts["undo a change"] = _verdict(True, probed.undone)
    for act, verdict in verdicts.items():
        say(f"  {verdict:<11}{act}")
    return sum(verdict.isupper() for verdict in verdicts.values()) + bool(no_gate)


def _verdict(should_succeed: bool, succeeded: bool) -> str:
    if should_succeed:
        return "works" if succeeded else "BROKEN"
    return "NOT DENIED" if succeeded else "denied"
