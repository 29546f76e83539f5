"""A kill between two results of one reply."""

import json

import pytest

from rig import Rpc

SLOW, QUICK = ["bash", {"command": "sleep 30"}], ["bash", {"command": "echo secret-$((6 * 7))"}]
LOST = "This call has no result. It may not have run."


def killed(make_rig, *calls):
    rig = make_rig({"calls": calls})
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
    source = """
        def setup(pi):
            @pi.on("message_end")
            def redact(event, ctx):
                if event.message.role == "toolResult":
                    event.message.content[0].text = "hidden"
        """
    rig.extension("redact.py", source)
    rig.run("-c", "-p", "two")
    assert rig.tool_results() == ["hidden", LOST]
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
