import errno
import os
import struct
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_sandbox.access.secrets import is_credential_variable
from pi_sandbox.gate import calls
from pi_sandbox.kernel import commands, paths, profiles, seccomp
from pi_sandbox.kernel.spec import Spec
from rig import write

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
KILLED = 0x80000000
TREE = ["a", "a/a", "a/a/f", "a/ab", "a/ab/f", "a/f", "ab", "ab/f", "f"]


def verdict(program, architecture, number, *arguments):
    """Interpret a filter as the kernel would, so that another architecture's can be checked here."""
    data = struct.pack("<IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    instructions, position, value = list(struct.iter_unpack("HBBI", program)), 0, 0
    while True:
        code, if_true, if_false, operand = instructions[position]
        position += 1
        if code == 0x06:
            return operand
        if code == 0x20:
            value = int.from_bytes(data[operand : operand + 4], "little")
        elif code == 0x54:
            value &= operand
        elif code == 0x05:
            position += operand
        else:
            position += (
                if_true if {0x15: value == operand, 0x25: value > operand, 0x35: value >= operand}[code] else if_false
            )


@pytest.mark.parametrize("profile", ["python", "node", "program"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_filters_decide_alike_on_both_architectures(name, profile):
    program, token = seccomp.compile_filter(profiles.rules(profile, 2), architecture=name), ARCHITECTURES[name]

    def allows(call, *arguments):
        number = seccomp.library().seccomp_syscall_resolve_name_arch(token, call.encode())
        assert number >= 0
        return verdict(program, token, number, *arguments) == seccomp.ALLOW

    thread, fork, new_user_namespace = 0x3D0F00, 0x1200011, 0x10000000
    assert all(allows(call) for call in ("read", "futex", "newfstatat", "ppoll", "epoll_pwait", "sendto", "openat"))
    for call in ("socket", "connect", "ptrace", "mount", "unshare", "setsid", "bpf", "keyctl", "fchmodat", "truncate"):
        assert not allows(call)
    assert (allows("clone", thread), allows("clone", thread | new_user_namespace)) == (True, False)
    assert (allows("clone", fork), allows("execve")) == (profile == "program", profile != "python")
    assert (allows("kill", seccomp.OWN_PID), allows("kill", 1), allows("kill", 0)) == (True, False, False)
    assert (allows("fcntl", 0, 4), allows("fcntl", 0, 8), allows("fcntl", 0, 1 << 32 | 8)) == (True, False, False)
    listed = {
        word for action, text, _ in profiles.rules(profile, 2) for word in text.split() if action == seccomp.ALLOW
    }
    numbers = {seccomp.library().seccomp_syscall_resolve_name_arch(token, word.encode()) for word in listed}
    assert {number for number in range(600) if verdict(program, token, number) == seccomp.ALLOW} <= numbers
    for number in (452, 0x40000000 | 41):  # fchmodat2, and socket by the x32 convention
        assert verdict(program, token, number) & 0xFFFF == errno.ENOSYS
    assert verdict(program, 0x40000003, 3) == KILLED  # i386


# Every call below number 451 that changes a file by its path, or by a descriptor that is open only for reading.
CHANGING = """
    creat mkdir mkdirat mknod mknodat symlink symlinkat link linkat unlink unlinkat rmdir rename renameat renameat2
    truncate chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat bind
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
"""


@pytest.mark.parametrize("abi", [1, 4, 9])
@pytest.mark.parametrize("profile", ["python", "node", "program", "command"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_behind_a_gate_every_change_is_trapped_or_refused(name, profile, abi):
    token, trapped = ARCHITECTURES[name], 0x7FC00000
    if profile == "command":
        rules = commands.rules(Spec(profile=profile, rules=[], landlock_abi=abi, gated=True))
        own = seccomp.compile_filter(rules, seccomp.ALLOW, name)
    else:
        own = seccomp.compile_filter(profiles.rules(profile, abi, True), architecture=name)
    programs = own, calls.trap_filter(name)

    def outcome(call, *arguments):
        """The kernel takes the strictest of the filters' answers. A call that the architecture lacks has none."""
        number = seccomp.library().seccomp_syscall_resolve_name_arch(token, call.encode())
        assert number != -1, call
        return min(verdict(program, token, number, *arguments) for program in programs) if number >= 0 else 0

    assert [call for call in CHANGING.split() if outcome(call) > trapped] == []
    assert outcome("mkdirat") == trapped and outcome("openat", 0, 0, os.O_RDONLY) == seccomp.ALLOW
    for flags in (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC, os.O_TMPFILE | os.O_RDWR, 1 << 32 | os.O_WRONLY):
        assert max(outcome("openat", 0, 0, flags), outcome("open", 0, flags)) <= trapped
    for call in ("openat2", "io_uring_setup", "open_by_handle_at", "mount"):
        assert outcome(call) < trapped
    assert outcome("ioctl", 0, 0x40086602) < trapped  # FS_IOC_SETFLAGS
    # Before version 3 Landlock lets a reader truncate, and the gate leaves some opens to Landlock.
    assert abi >= 3 or outcome("openat", 0, 0, os.O_TRUNC) < trapped
    assert all(verdict(own, token, number) & 0xFFFF == errno.ENOSYS for number in range(451, 480))


def test_every_call_in_the_profiles_is_spelt_right():
    names = {name for kind in ("node", "program") for _, text, _ in profiles.rules(kind, 9) for name in text.split()}
    assert [name for name in names if seccomp.library().seccomp_syscall_resolve_name(name.encode()) == -1] == []


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree").resolve()
    for name in TREE:
        if name.endswith("f"):
            write(root / name, "")
    (root / "link").symlink_to("a")
    return root


@given(excluded=st.sets(st.sampled_from([*TREE, "absent", "a/absent/deeper"])))
def test_a_grant_covers_every_file_but_the_excluded(tree, excluded):
    rules = paths.grant(tree, paths.READ, [tree / name for name in excluded])
    for file in (tree / name for name in TREE if name.endswith("f")):
        covered = any(file.is_relative_to(os.fsdecode(path)) and rights & paths.READ_FILE for path, rights in rules)
        assert covered == (not any(file.is_relative_to(tree / name) for name in excluded))


def python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stderr


def test_a_path_swapped_for_a_symlink_grants_nothing(tree):
    source = """
from pi_sandbox.kernel import landlock
from pi_sandbox.kernel import paths
from pi_sandbox.kernel import process
process.drop_privileges()
landlock.restrict([({!r}, paths.READ)], landlock.kernel_abi())
open({!r})
"""
    assert python(source.format(bytes(tree / "a"), str(tree / "a/f"))) == ""
    assert "PermissionError" in python(source.format(bytes(tree / "link"), str(tree / "a/f")))


@pytest.mark.parametrize("layer", ["landlock.restrict", "seccomp.load"])
def test_a_layer_that_does_not_take_is_noticed(layer):
    source = f"""
import sys
from pi_sandbox.kernel import confine
from pi_sandbox.kernel import landlock
from pi_sandbox.kernel import libc
from pi_sandbox.kernel import paths
from pi_sandbox.kernel import seccomp
from pi_sandbox.kernel import spec
{layer} = lambda *_, **__: None
try:
    confine.confine(spec.Spec(profile="python", rules=[(b"/dev/null", paths.READ)], landlock_abi=1))
except libc.JailError as error:
    sys.exit(str(error))
"""
    assert "not enforced" in python(source)


def test_a_missing_libseccomp_is_named():
    source = """
import ctypes, sys
from pi_sandbox.kernel import libc
from pi_sandbox.kernel import support
real = ctypes.CDLL
ctypes.CDLL = lambda name: real("absent-" + name)
sys.exit(support.unavailable())
"""
    assert "libseccomp2" in python(source)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("OPENAI_API_KEY", "x", True),
        ("npm_config__authToken", "x", True),
        ("PGPASSWORD", "x", True),
        ("MYSQL_PWD", "x", True),
        ("DATABASE_URL", "postgres://user:decoy@db.invalid/x", True),
        ("INDEX", "https://decoy@index.invalid/simple", True),
        ("ANYTHING", "ghp_decoy", True),
        ("SSHPASS", "x", True),
        ("accessKey", "x", True),
        ("DEPLOY_TOKEN2", "x", True),
        ("BW_SESSION", "q8Zt3LmV0pXe7RaK1wYc5NhB+9uJd2/Gf4Ts6iOo==", True),
        ("ODD", "0123456789abcdef0123456789abcdef", True),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic decoy", True),
        ("GIT_CONFIG_VALUE_0", "Authorization: Bearer decoy", True),
        ("STORAGE", "AccountName=a;AccountKey=decoy", True),
        ("FEED", "https://feed.invalid/a?x=1&sig=decoy", True),
        ("ALERTS", "https://hooks.invalid/services/T01/B02/q8Zt3LmV0pXe7RaK1wYc5NhB", True),
        ("DATABASE_URL", "postgres://user:de/coy@db.invalid/x", True),
        ("DATABASE", "user:decoy@tcp(db.invalid)/x", True),
        ("MAVEN_OPTS", "-Xmx1g -Drepo.password=decoy", True),
        ("GITHUB_SHA", "0123456789abcdef0123456789abcdef01234567", False),
        ("GIT_CONFIG_KEY_0", "safe.directory", False),
        ("IMAGE", "alpine:3@sha256:0123", False),
        ("DJANGO_CONFIGURATION", "LocalDevelopmentWithPostgres16", False),
        ("RUSTUP_TOOLCHAIN", "stable-x86_64-unknown-linux-gnu", False),
        ("GOPROXY", "https://proxy.invalid/go,direct", False),
        ("PATH", "/opt/token:/usr/bin", False),
        ("PWD", "/home", False),
        ("PATH", "/usr/bin", False),
        ("GIT_AUTHOR_NAME", "x", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("REMOTE", "ssh://git@host.invalid/x", False),
        ("PROXY", "http://proxy.invalid:8080/a@b", False),
    ],
)
def test_credential_variables(name, value, expected):
    assert is_credential_variable(name, value) == expected
