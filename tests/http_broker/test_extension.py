"""`pi.http` from a real worker."""

import json

from rig import API_KEY

EXTENSION = """
# /// script
# [tool.pi]
# permissions = GRANTS
# ///
import os

def setup(pi):
    @pi.tool
    async def fetch(ctx) -> str:
        "Fetch the page."
        try:
            response = await pi.http.post("URL", json={"a": 1}, headers={"Authorization": "Bearer {{secret:TOKEN}}"})
        except PermissionError as error:
            return f"refused: {error}"
        return f"{response.text} {os.environ.get('TOKEN')}"
"""


def fetch(make_rig, server, *grants, token="0123456789"):
    rig = make_rig({"calls": [["fetch", {}]]})
    rig.env["TOKEN"] = token
    rig.extension("web.py", EXTENSION.replace("GRANTS", json.dumps(["tools", *grants])).replace("URL", server.url))
    status, _, err = rig.run("--print", "go")
    assert status == 0, err
    return rig.tool_results()[0]


def test_net_and_secret_are_refused_and_granted(make_rig, serve):
    server = serve(lambda request: request.reply([request.headers["authorization"].encode()]))
    net, secret = f"net:{server.address}", f"secret:TOKEN@{server.address}"
    for granted, missing in (([], net), ([net], secret)):
        result = fetch(make_rig, server, *granted)
        assert result.startswith("refused") and missing in result
    assert not server.requests
    assert fetch(make_rig, server, net, secret) == "Bearer ********** None"
    assert (server.requests[0][2]["authorization"], server.requests[0][3]) == ("Bearer 0123456789", b'{"a":1}')


def test_a_providers_key_is_no_secret_to_be_sent(make_rig, serve):
    server = serve()
    result = fetch(make_rig, server, f"net:{server.address}", f"secret:TOKEN@{server.address}", token=API_KEY)
    assert "provider's credential" in result and not server.requests
    rig = make_rig()
    rig.extension("web.py", ASKING)
    assert "provider's credential" in rig.cli("grant", "web", f"secret:SCRIPTED_KEY@{server.address}")[2]


ASKING = """
def setup(pi):
    @pi.command("get")
    async def get(args, ctx):
        url, _, token = args.partition(" ")
        try:
            ctx.ui.notify((await pi.http.get(url, headers={"authorization": token} if token else {})).text)
        except PermissionError:
            ctx.ui.notify("refused")
"""


def test_with_no_manifest_a_host_and_a_secret_are_asked_about(load_extension, serve, tmp_path):
    server = serve()
    (tmp_path / "mine.py").write_text(ASKING)
    agent = load_extension(tmp_path / "mine.py", env={"TOKEN": "0123456789"}, answers=["Once"])
    for _ in range(2):
        agent.prompt(f"/get {server.url}")
    assert agent.notices == ["hello", "refused"] and len(server.requests) == 1 and agent.errors
    agent.ui.answers += ["For this session"] * 2
    for _ in range(2):
        agent.prompt(f"/get {server.url} {{{{secret:TOKEN}}}}")
    assert [request[2]["authorization"] for request in server.requests[1:]] == ["0123456789"] * 2
    assert f"secret:TOKEN@{server.address}" in agent.ui.dialogs[2].message and "Once" not in agent.ui.dialogs[2].options


def test_every_public_host_is_no_answer_about_a_private_one(load_extension, tmp_path):
    (tmp_path / "mine.py").write_text(ASKING)
    agent = load_extension(tmp_path / "mine.py", answers=["No"] * 3)
    for host in ("site.test", "127.0.0.1", "localhost"):
        agent.prompt(f"/get http://{host}/")
    assert ["Always, for every public host" in dialog.options for dialog in agent.ui.dialogs] == [True, False, False]
    assert agent.notices == ["refused"] * 3 and agent.errors
