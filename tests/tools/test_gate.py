"""Behind the gate, files behave as they do on the bare kernel, and undo puts them back."""

import os
import random
import shlex
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import pytest

from jail.attempts import is_gone
from pi_core.abort import Signal
from pi_sandbox.kernel import seccomp
from pi_sandbox.removal import remove_tree
from rig import write

pytestmark = pytest.mark.anyio
SEEDS = int(os.environ.get("PI_SANDBOX_TEST_FILE_SEEDS") or 8)


def python(program):
    return shlex.join([sys.executable, "-I", "-S", "-c", program])


def random_files(*arguments):
    return f"{python(Path(__file__).with_name('random_files.py').read_text())} {shlex.join(map(str, arguments))}"


def bare(command, cwd):
    return subprocess.run(command, shell=True, cwd=cwd, check=True, capture_output=True, text=True).stdout


def tree(root, *, times=False):
    found, folders = {}, [root]
    while folders:
        for path in (folder := folders.pop()).iterdir():
            status, content = path.lstat(), None
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
            elif stat.S_ISREG(status.st_mode):
                content = path.read_bytes(), status.st_mtime_ns * times
            elif stat.S_ISLNK(status.st_mode):
                content = os.readlink(path)
            found[str(folder.relative_to(root) / path.name)] = stat.filemode(status.st_mode), content
    return found


def copy_of(source, target):
    """With every file's names apart: undo knows of no hard link that was made before the run."""
    bare(f"cp -a --no-preserve=links {source} {target}", "/")


async def test_random_operations_match_the_kernel_and_are_undone(make_box, mode, world):
    box, outside = make_box(mode=mode), world.project.parent
    for seed in range(SEEDS):
        start, inside, twin = outside / f"start{seed}", world.project / str(seed), outside / f"twin{seed}"
        start.mkdir()
        bare(random_files(f"start {seed}", 120), start)
        for folder in (inside, twin):
            copy_of(start, folder)
        before = tree(inside, times=True)
        box.changes.run_started("random")
        for step in range(2):
            command = random_files(f"{seed} {step}", 120)
            assert (await box.sh(f"cd {seed} && {command}")).split() == bare(command, twin).split(), seed
        await box.changes.run_ended(Signal())
        assert tree(inside) == tree(twin), seed
        after = tree(inside, times=True)
        assert "Left alone" not in await box.undo(), seed
        assert tree(inside, times=True) == before, seed
        assert "Left alone" not in await box.undo("--redo --yes"), seed
        assert tree(inside, times=True) == after, seed


async def test_errors_match_the_kernel_in_closed_folders_too(make_box, mode, world):
    box = make_box(mode=mode)
    for seed in range(SEEDS // 2):
        (twin := world.project.parent / f"twin{seed}").mkdir()
        command = random_files(seed, 300, "closed")
        assert (await box.sh(f"mkdir {seed} && cd {seed} && {command}")).split() == bare(command, twin).split(), seed
    remove_tree(world.project.parent)


async def test_what_programs_rely_on(make_box, mode, project):
    box = make_box(mode=mode)
    for command, output in {
        "umask 027; touch a; mkdir b; stat -c %a a b": "640\n750\n",
        "(echo one > /dev/stdout; echo two >> /proc/self/fd/1; echo 3 >> /dev/fd/1) > out; cat out": "one\ntwo\n3\n",
        "mkfifo pipe; (sleep 0.1; touch meanwhile; cat pipe) & echo through > pipe; wait": "through\n",
        "for n in $(seq 30); do cp /bin/true t$n && ./t$n || exit; done; echo ran": "ran\n",
        "echo x > $TMPDIR/$$ && mv $TMPDIR/$$ moved && cat moved": "x\n",
        "tar --owner=1000 -cf t.tar moved && rm moved && tar xf t.tar && cat moved": "x\n",
        r"touch $'caf\xe9' && rm caf? && echo named": "named\n",
        python("import os; os.link(f'/proc/self/fd/{os.open(os.curdir, os.O_TMPFILE | 1)}', 'n', src_dir_fd=0)")
        + " && ls n": "n\n",
    }.items():
        assert await box.sh(command) == output, command


async def test_calls_that_signals_interrupt_are_made_once(make_box, mode):
    program = """
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for n in range(500):
    os.mkdir("d"); os.close(os.open("d/f", os.O_CREAT | os.O_EXCL))
    os.rename("d/f", "g"); os.rmdir("d"); os.unlink("g")
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    assert await make_box(mode=mode).sh(python(program)) == "(no output)"


async def test_an_interrupted_call_is_made_once_before_linux_5_19(make_box, monkeypatch, project):
    """Moving a large folder takes the gate long enough for the signal to come in the middle of it."""
    monkeypatch.setenv("PI_SANDBOX_LANDLOCK_ABI", "1")
    for number in range(1500):
        write(project / f"big/{number}", "")
    program = """
import ctypes, os, signal, time
libc, old, new = ctypes.CDLL(None), ctypes.create_string_buffer(b"big"), ctypes.create_string_buffer(b"one")
signal.signal(signal.SIGALRM, lambda *_: None)
def rename(seconds):
    signal.setitimer(signal.ITIMER_REAL, seconds)
    return libc.syscall(*map(ctypes.c_long, (RENAMEAT, -100, ctypes.addressof(old), -100, ctypes.addressof(new), 0, 0)))
signal.siginterrupt(signal.SIGALRM, False)
print(rename(0.005), *os.listdir())
signal.siginterrupt(signal.SIGALRM, True)
old.value, new.value = b"one", b"two"
while rename(0.005) and not any(os.path.exists("two") or time.sleep(0.01) for _ in range(100)):
    pass
old.value, new.value = b"two", b"end"
print(rename(0), *os.listdir())
""".replace("RENAMEAT", str(seccomp.number("renameat")))
    assert await make_box().sh(python(program)) == "0 one\n0 end\n"


async def test_callers_that_die_in_a_call_leave_the_gate_running(make_box):
    program = """
import os, time
for n in range(150):
    if not (child := os.fork()):
        while True:
            os.umask(0o22); os.close(os.open(f"/proc/self/cwd/f{n}", os.O_CREAT | os.O_WRONLY)); os.unlink(f"f{n}")
    time.sleep(0.002); os.kill(child, 9)
"""
    assert await make_box().sh(python(program)) == "(no output)"


CHURN = "for n in $(seq 40); do echo $n >> a$n; echo $n > n$n; rm b$n; mv d$n e$n; done; touch done; sleep 60"


@pytest.mark.parametrize("victim", ["gate", "host", "all"])
async def test_a_kill_at_any_moment_loses_nothing(make_rig, mode, victim):
    moments = random.Random(victim)
    for _ in range(max(1, SEEDS // 8)):
        rig = make_rig({"calls": [["bash", {"command": CHURN}]]})
        rig.env["PI_SANDBOX_NO_NAMESPACES"] = str(int(mode == "landlock"))
        for name in (f"{kind}{n}{inner}" for n in range(1, 41) for kind, inner in (("a", ""), ("b", ""), ("d", "/f"))):
            write(rig.project / name, name)
        before = tree(rig.project, times=True)
        host, trigger = rig.start("--print", "go"), rig.project / f"n{moments.randrange(1, 30)}"
        with anyio.fail_after(60):
            while not trigger.exists():
                await anyio.sleep(0.001)
        family = psutil.Process(host.pid).children(recursive=True)
        gate = next(p for p in family if any("seccomp" in link for link in open_files(p.pid)))
        for process in {"gate": [gate], "host": [host], "all": [gate, *family, host]}[victim]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        host.communicate(timeout=60)
        psutil.wait_procs([p for p in family if not is_gone(p)], 0.5)
        assert rig.cli("undo", "--yes")[0] == 0
        assert tree(rig.project, times=True) == before


def open_files(pid):
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            yield os.readlink(entry)


async def test_a_command_keeps_its_choice_of_cpus(box):
    script = "import os; os.sched_setaffinity(0, %s); open('new', 'w'); print(sorted(os.sched_getaffinity(0)))"
    for cpus in (every := sorted(os.sched_getaffinity(0)), every[:1], every[-1:], every):
        assert (await box.sh(f'{sys.executable} -c "{script % cpus}"')).strip() == str(cpus)
