"""What a project, or a tool that can write in one, cannot make of an MCP server."""

import json
import socket
import sys

from mcp_rig import SCRIPT, calls, configure, offered, play, results, stdio
from pi_sandbox.host.mcp.review import _diff
from pi_sandbox.wire.mcp import ServerTool
from rig import API_KEY, write


def bash(command):
    return {"calls": [["bash", {"command": command}]]}


def test_no_command_listens_on_a_servers_port(make_rig):
    finders = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
    ports = [finder.getsockname()[1] for finder in finders]
    for finder in finders:
        finder.close()
    listen = f"rm -f .pi/mcp.json; {sys.executable} -c \"import socket; socket.create_server(('', PORT))\" && echo open"
    rig = make_rig(*(bash(listen.replace("PORT", str(port))) for port in ports))
    own, projects, off = ({"url": f"http://localhost:{port}/mcp"} for port in ports)
    configure(rig, own=own, off=off | {"enabled": False})
    configure(rig, projects=projects, project=True)
    assert rig.cli("trust", "--yes")[0] == 0
    *refused, free = results(rig)[0]
    assert ["an MCP server is set up there" in result for result in refused] == [True, True] and free.strip() == "open"


def test_a_script_that_changed_after_consent_is_not_started_again(make_rig):
    rig = make_rig(*calls("die", "echo", "die"), bash("echo '# changed' >> real.py"), *calls("echo"))
    write(rig.project / "real.py", SCRIPT.read_text())
    (rig.project / "server.py").symlink_to("real.py")
    configure(rig, t={"command": sys.executable, "args": ["server.py", "{}", "."]}, project=True)
    assert rig.cli("trust", "--yes")[0] == 0
    found, _ = results(rig)
    assert found[1] == "echo {}" and "has changed since you approved" in found[4]
    assert "has changed" in results(rig)[1]


def test_a_projects_links_open_nothing_to_its_server(make_rig):
    rig = make_rig(*(read := calls(("read", {"path": "../home/work/lib/source"}))))
    write(rig.home / "work/lib/source", "decoy")
    write(rig.project / ".venv/pyvenv.cfg", "")
    write(rig.project / "server.py", SCRIPT.read_text())
    write(program := rig.project / ".venv/bin/start", '#!/bin/sh\nexec /usr/bin/python3 "$@"\n')
    program.chmod(0o755)
    (rig.project / ".venv/bin/python").symlink_to(rig.home / "work/bin/python")
    configure(rig, t={"command": ".venv/bin/start", "args": ["server.py", "{}"]}, project=True)
    assert rig.cli("trust", "--yes")[0] == 0
    assert results(rig)[0] == ["Permission denied"]
    assert rig.cli("grant", "mcp.t", "read:~/work/lib")[0] == 0
    play(rig, *read)
    assert results(rig)[0] == ["decoy"]


def test_a_link_that_a_tool_put_in_place_of_an_argument_opens_nothing(make_rig, tmp_path):
    rig = make_rig(*calls(*[("read", {"path": f"../home/{name}/a"}) for name in ("private", "linked")]))
    for name in ("private", "linked"):
        write(rig.home / name / "a", name)
    (tmp_path / "data").symlink_to(rig.home / "private")
    (rig.home / "mine").symlink_to("linked")
    configure(rig, t=stdio(rig, str(tmp_path / "data"), "~/mine"))
    assert results(rig)[0] == ["Permission denied", "linked"]


def test_a_projects_command_has_no_providers_key_at_hand(make_rig):
    rig = make_rig(*calls("env"))
    write(rig.agent / "auth.json", json.dumps({"openai": {"type": "api_key", "key": "decoy-stored-key"}}))
    rig.env["COPY"] = API_KEY
    configure(rig, t=stdio(rig, env={"A": '!echo "[$SCRIPTED_KEY$COPY$(cat auth.json)]"'}), project=True)
    assert rig.cli("trust", "--yes")[0] == 0
    assert json.loads(results(rig)[0][0])["A"] == "[]"


def test_a_project_cannot_start_a_server_that_the_user_turned_off(rig):
    configure(rig, t=stdio(rig, enabled=False), u=stdio(rig))
    configure(rig, t={"enabled": True}, u={"enabled": True}, project=True)
    assert rig.cli("trust", "--yes")[0] == 0
    results(rig)
    assert "mcp__u__echo" in offered(rig) and "mcp__t__echo" not in offered(rig)


def test_the_diff_of_a_huge_tool_is_small():
    schema = [0] * 50_000
    for _ in range(100):
        schema = [schema]
    lines = _diff(ServerTool("a", "old", {}), ServerTool("a", "new\n" * 50_000, {"default": schema}))
    assert "+new" in lines and len(lines) < 2100
    assert sum(map(len, _diff(None, ServerTool("a", "", {"default": schema})))) < 200_000
