"""CPython's own tests of files, with their temp folder in the project, inside the jail and outside it."""

import os
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not os.environ.get("PI_SANDBOX_TEST_CPYTHON"), reason="set PI_SANDBOX_TEST_CPYTHON=1"),
]
MODULES = """
    test_shutil test_pathlib test_tempfile test_os test_posix test_posixpath test_genericpath test_fileio test_file
    test_glob test_filecmp test_stat test_tarfile test_fcntl test_mmap test_unicode_file
"""
# The tests whose result differs, and why.
DIFFERENT = {
    "test_openpty": "without namespaces a command cannot open a terminal",
    "test_modes": "no set-uid file can be made",
    **dict.fromkeys(
        (
            "test_chown_with_root",
            "test_extract_directory",
            "test_extract_pathlike_name",
            "test_extractall",
            "test_extractall_pathlike_name",
        ),
        "root's chown succeeds and does nothing, where for a root with no privileges it fails",
    ),
}


def results(report):
    cases = ElementTree.parse(report).iter("testcase")
    return {
        case.get("name"): next((part.tag for part in case if not part.tag.startswith("system")), "ok") for case in cases
    }


async def test_the_same_results_inside_as_outside(make_box, mode, project):
    def command(name):
        (project / name).mkdir()
        run = [os.path.realpath(sys.executable), "-m", "test", "--junit-xml", f"{project}/{name}.xml", *MODULES.split()]
        return f"cd {name} && TMPDIR=$PWD {shlex.join(run)}"

    # As in the jail, root gets no privileges.
    plain = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
    subprocess.run([*plain, "sh", "-c", command("outside")], cwd=project, capture_output=True)
    await make_box(mode=mode).sh(command("inside"))
    outside, inside = results(project / "outside.xml"), results(project / "inside.xml")
    differing = {name: (result, inside.get(name)) for name, result in outside.items() if inside.get(name) != result}
    print(f"{len(outside)} tests, {list(outside.values()).count('ok')} pass outside, {len(differing)} differ")
    print(*(f"{name}: {pair}" for name, pair in differing.items()), sep="\n")
    assert len(outside) > 1000
    # A test skips itself if its socket's path is too long, and the two runs' paths differ in length.
    differing = {name: pair for name, pair in differing.items() if pair != ("skipped", "ok")}
    assert {name: pair for name, pair in differing.items() if name.rpartition(".")[2] not in DIFFERENT} == {}
