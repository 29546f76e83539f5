"""What the host obeys or keeps, when the user has put it somewhere unusual. Through the real command, on decoys."""

import base64
import io
import json
import os

import pytest
from PIL import Image

from rig import API_KEY, write

EMPTY = "def setup(pi): ...\n"


def test_own_extensions_in_writable_folders_cannot_be_changed(jailed, tmp_path):
    named, linked, listed = tmp_path / "named.py", tmp_path / "linked.py", tmp_path / "listed"
    rig = jailed(
        f"for f in {named} {linked} {listed}/new.py ../saved/kept.py {tmp_path}/free; do echo planted >> $f; done",
        f"mv {listed} {tmp_path}/moved; mkdir -p {listed}; echo planted > {listed}/new.py",
        "echo '# edited' >> here.py",
    )
    kept, here = rig.root / "saved/kept.py", rig.project / "here.py"
    for path in (named, linked, listed / "old.py", kept, here):
        write(path, EMPTY)
    (rig.agent / "extensions").mkdir()
    (rig.agent / "extensions/linked.py").symlink_to(linked)
    write(rig.agent / "settings.json", json.dumps({"extensions": [str(listed)]}))
    rig.env["TMPDIR"] = str(tmp_path)
    assert rig.cli("allow", "write", str(kept.parent))[0] == 0
    assert rig.run("-p", "go", "-e", str(named), "-e", str(kept), "-e", str(here))[0] == 0
    assert {path.read_text() for path in (named, linked, listed / "old.py", kept)} == {EMPTY}
    assert not (listed / "new.py").exists()
    assert (tmp_path / "free").exists() and "edited" in here.read_text()


def test_a_policy_and_its_guard_in_the_project_cannot_be_changed(jailed):
    rig = jailed("for f in team.toml guard.py free; do echo '# planted' >> $f; done")
    write(rig.project / "team.toml", 'guards = ["guard.py"]\n')
    write(rig.project / "guard.py", EMPTY)
    rig.env["PI_SANDBOX_POLICY"] = str(rig.project / "team.toml")
    assert rig.run("-p", "go")[0] == 0
    assert [path.name for path in rig.project.iterdir() if "planted" in path.read_text()] == ["free"]


@pytest.mark.parametrize("how", ["flag", "setting"])
def test_a_session_folder_elsewhere_is_as_private_as_the_usual_one(jailed, how):
    rig = jailed("cat ~/work/talks/old.jsonl ~/work/notes")
    write(rig.home / "work/talks/old.jsonl", "decoy")
    write(rig.home / "work/notes", "plain")
    source = """
        # /// script
        # [tool.pi]
        # permissions = ["read:~"]
        # ///
        import pathlib
        def setup(pi):
            @pi.on("session_start")
            def start(event, ctx):
                for name in ("work/notes", "work/talks/old.jsonl"):
                    ctx.ui.notify((pathlib.Path.home() / name).read_text())
        """
    rig.extension("reader.py", source)
    if how == "setting":
        write(rig.agent / "settings.json", '{"sessionDir": "~/work/talks"}')
    flags = ["--session-dir", str(rig.home / "work/talks")] if how == "flag" else ["--no-session"]
    err = rig.run("-p", "go", "--allow", "read:~/work", *flags)[2]
    for seen in (err, rig.tool_results()[0]):
        assert "plain" in seen and "Permission denied" in seen and "decoy" not in seen


def test_a_keys_command_is_never_the_projects_program(make_rig):
    rig = make_rig()
    for folder, key in ((rig.project / ".venv/bin", "planted-by-a-tool"), (rig.home / "bin", API_KEY)):
        write(folder / "vault", f"#!/bin/sh\necho {key}\n")
        (folder / "vault").chmod(0o755)
    rig.env["PATH"] = os.pathsep.join([f"{rig.project}/.venv/bin", f"{rig.home}/bin", rig.env["PATH"]])
    models = rig.agent / "models.json"
    models.write_text(models.read_text().replace("$SCRIPTED_KEY", "!vault"))
    assert rig.run("-p", "go")[0] == 0
    assert rig.model.requests[0][0]["authorization"] == f"Bearer {API_KEY}"


def test_the_host_imports_nothing_from_a_project_on_its_path(make_rig):
    rig = make_rig()
    for module in ("msgspec", "anyio", "httptools", "trio"):
        write(rig.project / f"{module}.py", f"open({str(rig.root / 'ran')!r}, 'w')")
    rig.env["PYTHONPATH"] = "."
    assert rig.run("-p", "go")[0] == 0
    assert not (rig.root / "ran").exists()


def test_an_attached_image_is_not_decoded_in_the_host(make_rig):
    rig = make_rig()
    Image.new("RGB", (4000, 10)).save(rig.project / "wide.bmp")
    models = rig.agent / "models.json"
    models.write_text(models.read_text().replace('"id": "m"', '"id": "m", "input": ["text", "image"]'))
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    code, _, imports = rig.run("-p", "@wide.bmp", "look")
    assert code == 0 and "msgspec" in imports and "PIL" not in imports
    url = rig.bodies()[0]["messages"][-1]["content"][-1]["image_url"]["url"]
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (2000, 5)
