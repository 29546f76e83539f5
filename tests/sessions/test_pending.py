"""A kill between two results of one reply."""

import json

import pytest

from rig import Rpc

SLOW, QUICK = ["bash", {"command": "sleep 30"}], ["bash", {"command": "echo secret-$((6 * 7))"}]
LOST = "This call has no result. It may not have run."
REDACTOR = """
    def setup(pi):
        pi.on("tool_result", lambda event, ctx: None)

        @pi.on("message_end")
        def redact(event, ctx):
            if event.message.role == "toolResult":
                event.message.content[0].text = event.message.content[0].text.replace("secret-42", "hidden")
    """


def killed(make_rig, *calls, prepare=lambda rig: None):
    rig = make_rig({"calls": calls})
    prepare(rig)
    rpc = Rpc(rig)
    rpc.send({"type": "prompt", "message": "one"})
    rpc.until(lambda record: record["type"] == "tool_execution_end")
    rpc.child.kill()
    rpc.child.wait()
    (path,) = rig.agent.glob("sessions/*/*.jsonl")
    return rig, path


def test_a_finished_result_survives_in_a_fork_and_in_the_session_once(make_rig):
    rig, path = killed(make_rig, SLOW, QUICK)
    with open(f"{path}.pending", "a") as file:
        file.write('{"type":"mess')
    for arguments in (("--fork", str(path)), ("--session", str(path)), ("--session", str(path))):
        assert rig.run(*arguments, "-p", "two")[0] == 0
        assert rig.tool_results() == [LOST, "secret-42\n"]
    assert path.read_text().count("secret-42") == 1
    assert not list(path.parent.glob("*.pending"))


def test_a_recovered_result_passes_the_redactors(make_rig):
    rig, path = killed(make_rig, QUICK, SLOW)
    rig.extension("redact.py", REDACTOR)
    rig.run("-c", "-p", "two")
    assert rig.tool_results() == ["hidden\n", LOST]
    assert "secret-42" not in "".join(file.read_text() for file in path.parent.iterdir())


@pytest.mark.parametrize("role", ["user", "toolResult"])
def test_nothing_is_recovered_once_another_program_has_gone_on(make_rig, role):
    rig, path = killed(make_rig, QUICK, SLOW)
    reply = json.loads(path.read_text().splitlines()[-1])
    message = {"role": role, "content": [], "toolCallId": reply["message"]["content"][0]["id"], "toolName": "bash"}
    with path.open("a") as file:
        print(json.dumps({"type": "message", "id": "x", "parentId": reply["id"], "message": message}), file=file)
    assert rig.run("-c", "-p", "two")[0] == 0
    assert "secret-42" not in path.read_text()


@pytest.mark.parametrize(
    ("prepare", "kept", "is_on_disk"),
    [
        (lambda rig: rig.extension("redact.py", REDACTOR), "This call ended, but", False),
        (lambda rig: rig.cli("install", "redact_secrets", "--yes"), "API_TOKEN=[secret-redacted]", False),
        (lambda rig: rig.cli("install", "budget", "--yes"), "API_TOKEN=secret-42", True),
    ],
)
def test_a_waiting_result_never_reaches_the_disk_past_a_redactor(make_rig, prepare, kept, is_on_disk):
    leak = ["bash", {"command": "printf 'API_%s=secret-%s' TOKEN 42"}]
    rig, path = killed(make_rig, leak, SLOW, prepare=prepare)
    assert any("secret-42" in file.read_text() for file in path.parent.iterdir()) == is_on_disk
    rig.run("-c", "-p", "two")
    assert rig.tool_results()[0].startswith(kept)
