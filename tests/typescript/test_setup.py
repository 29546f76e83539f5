"""Finding Node and installing the libraries. These tests need neither: scripts stand in for node and npm."""

import json
import sys

import pytest

from pi_core.errors import UserError
from pi_sandbox.cli.commands import setup
from pi_sandbox.packages import node
from pi_sandbox.places import Places
from rig import write

NODE = """#!/bin/sh
case "$*" in
*execPath) echo "$0" ;;
*versions.node) echo {version} ;;
bundle.cjs) mkdir out && cp npm.log out ;;
esac
"""


def program(path, text):
    write(path, text)
    path.chmod(0o755)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    root = tmp_path.resolve()
    program(root / "bin/node", NODE.format(version="22.1.0"))
    program(root / "bin/npm", '#!/bin/sh\n{ echo "$*"; env; } > npm.log\n')
    (root / "project").mkdir()
    monkeypatch.chdir(root / "project")
    monkeypatch.setattr(sys, "prefix", str(root / "installation"))
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.delenv("PI_CODING_AGENT_DIR", raising=False)
    monkeypatch.setenv("PATH", f"{root}/project/bin:bin:{root}/bin:/usr/bin:/bin")
    return root


def test_it_installs_once_with_no_scripts_and_nothing_of_the_project(machine, monkeypatch, capsys):
    for name in ("node", "npm"):
        program(machine / "project/bin" / name, "#!/bin/sh\nexit 9\n")
    monkeypatch.setenv("npm_config_registry", "from-the-project")
    monkeypatch.setenv("NPM_CONFIG_CACHE", "the-users-own")
    write(machine / "installation/share/pi-sandbox/typescript-earlier/file", "")
    assert setup.main(["typescript"]) == setup.main(["typescript"]) == 0
    assert "already set up" in capsys.readouterr().out
    (folder,) = (machine / "installation/share/pi-sandbox").iterdir()
    log = (folder / "npm.log").read_text()
    assert log.startswith("ci --ignore-scripts ")
    assert "the-users-own" in log
    assert "from-the-project" not in log


def test_it_falls_back_on_the_agent_folder(machine):
    write(machine / "installation", "a file, in which even root can make no folder")
    setup.main(["typescript"])
    assert [folder.is_dir() for folder in node.library_folders(Places.find())] == [False, True]


def test_a_failed_install_keeps_the_old_one(machine):
    setup.main(["typescript"])
    program(machine / "bin/npm", "#!/bin/sh\necho no route >&2; exit 1\n")
    with pytest.raises(UserError, match="no route\nDownloading the libraries failed"):
        setup.main(["typescript", "--force"])
    assert [path.name for path in (machine / "installation/share/pi-sandbox").glob("*/*")] == ["npm.log"]


def test_an_old_node_is_refused(machine):
    program(machine / "bin/node", NODE.format(version="18.20.0"))
    with pytest.raises(UserError, match=r"Node 20\.3 or later.* version 18\.20\.0"):
        setup.main(["typescript"])


def test_a_link_into_the_project_is_not_node(machine):
    (machine / "bin/node").rename(machine / "project/node")
    (machine / "bin/node").symlink_to(machine / "project/node")
    assert node.find_node(Places.find()) is None


def test_every_package_is_pinned_by_hash_and_by_no_address():
    text = (node.ADAPTER / "package-lock.json").read_text()
    assert "://" not in text
    assert all(package["integrity"] for name, package in json.loads(text)["packages"].items() if name)


@pytest.mark.parametrize("project", [False, True], ids=["own", "project"])
def test_an_extension_that_cannot_run_is_never_skipped_silently(rig, project):
    rig.extension("guard.ts", "export default () => {};", project=project)
    rig.env["PATH"] = str(rig.root)
    status, _, err = rig.run("-p", "go", "--approve")
    assert status == (0 if project else 1)
    assert all(words in err for words in ("Node 20", "pi-sandbox setup typescript", "extensions disable guard"))
