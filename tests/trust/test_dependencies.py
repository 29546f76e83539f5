"""Real pip, on wheels made here."""

import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import msgspec._core
import pytest

from pi_core.errors import UserError
from pi_sandbox.launcher import oneshot
from pi_sandbox.packages import dependencies
from pi_sandbox.packages.jail import installer_job
from rig import write

NATIVE = Path(msgspec._core.__file__)
USES = """
# /// script
# dependencies = ["demo>=1"]
# ///
import demo

def setup(pi):
    pi.on("session_start", lambda event, ctx: ctx.ui.notify(demo.answer()))
"""


@pytest.fixture
def index(rig):
    folder = rig.root / "wheels"
    folder.mkdir()
    rig.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder), "PIP_CONFIG_FILE": os.devnull}
    rig.env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(folder)}
    return folder


def wheel(folder, files, version="1", metadata=""):
    info = f"demo-{version}.dist-info"
    files = {name.replace("INFO", info): content for name, content in files.items()}
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n{metadata}"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"demo-{version}-py3-none-any.whl", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def test_native_code_is_installed_once_after_consent_and_runs_only_in_the_jail(rig, index):
    trap = f"import os; os.mkdir({str(rig.root / 'ran')!r})\n"
    code = (
        "import ctypes, os\n"
        "def answer():\n"
        "    library = ctypes.CDLL(os.path.dirname(__file__) + '/native.so')\n"
        "    return f'native {bool(library.PyInit__core)}'\n"
    )
    files = {"demo/__init__.py": code, "demo/native.so": NATIVE.read_bytes()}
    wheel(index, files | {"demo.pth": trap, "sitecustomize.py": trap, "pip.py": trap})
    # The project offers a newer version, in every way it can.
    wheel(rig.project, {"demo.py": "def answer(): return 'from the project'"}, version="2")
    write(rig.project / "pip.conf", f"[global]\nfind-links = {rig.project}\n")
    write(rig.project / "constraints.txt", "demo==2\n")
    write(rig.project / "uv.toml", f'find-links = ["{rig.project}"]\n')
    write(rig.project / "pip/__main__.py", trap)
    rig.env["PIP_CONSTRAINT"] = str(rig.project / "constraints.txt")
    rig.extension("x.py", USES, project=True)

    assert "not approved" in rig.run("-p", "hi", "--approve")[2]
    assert not (rig.agent / "sandbox/libraries").exists()
    first = rig.run("-p", "hi", "--approve", "--grant", "x=packages")[2]
    assert "installing demo>=1" in first and "[x] native True" in first
    shutil.rmtree(index)
    assert rig.cli("trust", "--free")[0] == 0
    assert rig.run("-p", "hi")[2] == "[x] native True\n"
    assert not (rig.root / "ran").exists()


@pytest.mark.parametrize("route", ["alone", "named by a wheel"])
def test_a_source_package_is_never_built(rig, index, route):
    source = rig.root / "src"
    write(source / "backend.py", "raise SystemExit('the' + ' build ran')")
    write(source / "pyproject.toml", '[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]\n')
    archive = index / ("demo-1.tar.gz" if route == "alone" else "other-1.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(source, "demo-1")
    if route != "alone":
        wheel(index, {"demo.py": ""}, metadata=f"Requires-Dist: other @ {archive.as_uri()}\n")
    rig.extension("x.py", USES)
    code, _, err = rig.run("-p", "hi")
    assert code != 0 and "cannot install demo>=1" in err and "the build ran" not in err
    assert route == "alone" or "nothing may be built" in err
    assert not os.listdir(rig.agent / "sandbox/libraries")


def test_the_installer_writes_only_in_its_folder(tmp_path):
    stage = tmp_path / "stage"
    stage.mkdir()
    script = "echo > stage/inside; echo > outside; grep Seccomp: /proc/self/status"
    assert oneshot.run_blocking(installer_job(["/bin/sh", "-c", script], stage, tmp_path, {}), 60).stdout.endswith(
        b"2\n"
    )
    assert (stage / "inside").exists() and not (tmp_path / "outside").exists()


def test_the_policy_can_bar_dependencies(world):
    world.policy("dependencies = false")
    world.write("project/.pi/extensions/x.py", USES)
    assert world.admit(["Yes"]) == {}
    assert "it has dependencies, and the policy" in world.said


def test_with_no_installer_the_message_says_what_to_do(world, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match="need pip or uv"):
        dependencies._installer({"PATH": str(world.root)})
