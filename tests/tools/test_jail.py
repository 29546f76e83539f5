"""What the tool jail refuses, each beside the same act under full access. Every target is a decoy made here."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from pi_sandbox.kernel.landlock import SCOPE_ABI, kernel_abi
from rig import write

pytestmark = pytest.mark.anyio


def python(program):
    return shlex.join([sys.executable, "-I", "-S", "-c", program])


@pytest.fixture(params=[None, 1, 5, 8])
def abi(request, monkeypatch, mode):
    """The newest Landlock, the first, and the last without signal scopes and without Unix socket rights."""
    monkeypatch.setenv("PI_SANDBOX_LANDLOCK_ABI", str(request.param or ""))
    return min(request.param or kernel_abi(), kernel_abi())


@pytest.fixture
def only_with_full_access(make_box, mode):
    async def check(*commands, **options):
        jailed, free = make_box(mode=mode, **options), make_box("full", **options)
        assert await jailed.works("true")
        assert [command for command in commands if await jailed.works(command)] == []
        assert [command for command in commands if not await free.works(command)] == []

    return check


async def test_nothing_outside_the_project_is_written(only_with_full_access, world, abi):
    write(world.home / ".bashrc", "decoy")
    (world.project / "link").symlink_to(world.home / ".bashrc")
    await only_with_full_access(
        "touch ../new",
        "echo x >> link",
        f"ln {world.home}/.bashrc hard",
        python("import os; os.truncate('link', 0)"),
        python("import os; os.open('link', os.O_RDONLY | os.O_TRUNC)"),
        f"mkdir {world.agent_dir}/extensions",
        f"rm {world.home}/.bashrc",
        allow=[f"read:{world.home}/.bashrc"],
    )


async def test_credentials_cannot_be_read(only_with_full_access, make_box, mode, world, abi):
    stores = [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".pi/agent/auth.json", ".pi/agent/sandbox/grants.json"]
    for name in [*stores, "notes.txt", ".pi/agent/skills/a/SKILL.md", ".pi/agent/sandbox/code/b/SKILL.md"]:
        write(world.home / name, "decoy")
    (world.project / "link").symlink_to(world.home / ".netrc")
    await only_with_full_access("cat link", *(f"cat {world.home}/{name}" for name in stores))
    box = make_box(mode=mode)
    assert f"--allow read:{world.home}/.netrc" in await box.text("read", path="~/.netrc")
    found = await box.sh(f"grep -rs decoy {world.home}")
    assert found.count("SKILL.md:decoy") == found.count(":decoy") == 2


async def test_file_tools_are_confined_too(make_box, mode, world):
    write(target := world.home / "file", "old")
    for access, after in (("workspace", "old"), ("full", "newer")):
        box = make_box(access, mode)
        await box.call("write", path=str(target), content="new")
        await box.call("edit", path=str(target), oldText="old" if access != "full" else "new", newText="newer")
        assert (target.read_text(), box.last.is_error) == (after, access != "full")


async def test_files_made_later_beside_a_store(make_box, mode, world):
    (world.home / ".config").mkdir()
    box = make_box(mode=mode, allow=["read:~/.config"])
    await box.run("true")
    write(world.home / ".config/gh/hosts.yml", "decoy")
    write(world.home / ".config/notes", "mine")
    assert await box.run("cat ~/.config/notes") == "mine"
    assert not await box.works("cat ~/.config/gh/hosts.yml")


async def test_no_credential_variable_is_passed_on(only_with_full_access, make_box, mode):
    environ = {"GITHUB_TOKEN": "decoy", "PROVIDER_HANDLE": "decoy", "DB": "pg://u:decoy@h", "NICKNAME": "vi\udce9"}
    commands = [f"env | grep -a ^{name}=" for name in ("GITHUB_TOKEN", "PROVIDER_HANDLE", "DB")]
    await only_with_full_access(*commands, environ=environ)
    said = await make_box(mode=mode, environ=environ).sh("echo $NICKNAME")
    assert said == "vi\ufffd\n\n\n[Sandbox: Variables withheld from all commands: DB, GITHUB_TOKEN.]"


async def test_a_key_on_the_command_line_is_not_shown(make_rig):
    command = "until [ -s host ]; do sleep 0.01; done; cat /proc/$(cat host)/cmdline"
    rig = make_rig({"calls": [["bash", {"command": command}]]})
    rig.env["PI_SANDBOX_NO_NAMESPACES"] = "1"
    host = rig.start("--api-key", "decoy", "--print", "go")
    write(rig.project / "host", str(host.pid))
    host.communicate(timeout=60)
    assert "--api-key\0*****\0--print" in rig.tool_results()[0]


async def test_tools_work_where_our_state_cannot_be_written(make_box, mode, world):
    write(world.state, "in the way")
    assert await make_box(mode=mode).works("touch $XDG_CACHE_HOME/a a")


async def test_other_processes_are_out_of_reach(only_with_full_access, mode, abi):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"SECRET": "decoy"}) as decoy:
        # Before signal scopes, and with no namespaces, only the agent's own processes are shielded.
        target = decoy.pid if mode == "namespaces" or abi >= SCOPE_ABI else os.getpid()
        await only_with_full_access(
            f"grep -a decoy /proc/{decoy.pid}/environ",
            f"kill -0 {target}",
            python(f"import resource; resource.prlimit({decoy.pid}, resource.RLIMIT_CORE, (0, 0))"),
        )


async def test_no_socket_made_outside_is_reached(only_with_full_access, project, abi, monkeypatch):
    monkeypatch.chdir(project)
    abstract = f"\0pi-sandbox-test-{os.urandom(6).hex()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        datagram.bind("datagram")
        udp.bind(("127.0.0.1", 0))
        await only_with_full_access(
            f"echo > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}",
            # Where nothing listens, the second datagram fails.
            f"exec 3> /dev/udp/127.0.0.1/{udp.getsockname()[1]} && echo >&3 && echo >&3",
            python("from _socket import *; socket(AF_UNIX).connect('stream')"),
            python(f"from _socket import *; socket(AF_UNIX).connect({abstract!r})"),
            python("from _socket import *; socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 'datagram')"),
        )


async def test_servers_inside_the_jail(make_box, mode, abi):
    box = make_box(mode=mode)
    serve = "from _socket import *; s = socket({0}); s.bind({1}); s.listen(); socket({0}).connect(s.getsockname())"
    assert await box.works(python(serve.format("AF_UNIX", "'own'")))
    assert await box.works(python(serve.format("AF_INET", "('127.0.0.1', 0)")))


async def test_the_users_terminal_is_out_of_reach(only_with_full_access, make_box, mode):
    master, terminal = os.openpty()
    try:
        await only_with_full_access(f"true < {os.ttyname(terminal)}", f"echo x >> {os.ttyname(terminal)}")
    finally:
        os.close(master)
        os.close(terminal)
    typing = python("import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')")
    assert "Operation not permitted" in await make_box(mode=mode).sh(typing)
    assert "Inappropriate ioctl" in await make_box("full").sh(typing)
    assert await make_box(mode=mode).works(python("import os; os.openpty()")) == (mode == "namespaces")


async def test_root_has_no_privileges(only_with_full_access, make_box, mode):
    status = await make_box(mode=mode).sh("cat /proc/self/status")
    assert "CapEff:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    await only_with_full_access("touch program && chmod u+s program", *["unshare -U true"] * (mode == "namespaces"))


async def test_no_metadata_changes_outside(only_with_full_access, world):
    write(file := world.project.parent / "file", "")
    await only_with_full_access(
        f"chmod 600 {file}",
        f"touch {file}",
        f"ln -sf {file} link && chmod 640 link",
        python(f"import os; os.fchmod(os.open('{file}', os.O_RDONLY), 0o600)"),
        python(f"import os; os.chown('{file}', -1, os.getgid())"),
        python(f"import os; os.setxattr('{file}', 'user.a', b'1')"),
        allow=[f"read:{file}"],
    )


async def test_a_closed_subvolume_cannot_be_copied_in_by_a_snapshot(make_box, mode, world):
    image, disk = world.home / "image", world.home.parent / "disk"
    script = f"mkdir {disk}; truncate -s 128M {image}; mkfs.btrfs {image}; mount -o loop {image} {disk}"
    if subprocess.run(["sh", "-ec", script], capture_output=True).returncode:
        pytest.skip("it needs root and btrfs")
    try:
        subprocess.run(["btrfs", "subvolume", "create", disk / "home"], capture_output=True, check=True)
        write(disk / "home/.bashrc", "decoy")
        (disk / "project").mkdir()
        places = msgspec.structs.replace(world, home=disk / "home", project=disk / "project")
        command = f"btrfs subvolume snapshot {disk}/home copy; cat copy/.bashrc"
        assert "decoy" not in await make_box(mode=mode, places=places).sh(command)
        assert "decoy" in await make_box("full", places=places).sh(command)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


async def test_read_only_access(make_box, mode, project, git):
    git("init")
    write(project / "a", "old")
    box = make_box("read-only", mode)
    assert (await box.call("write", path="a", content="new")).is_error
    assert not await box.works("touch b") and not await box.works("git add a")
    assert not await box.works("chmod 0 a") and not await box.works("touch a")
    assert await box.sh("git status -s; cat a > $TMPDIR/a; cat $TMPDIR/a") == "?? a\nold"
    temp = Path(await box.sh("echo -n $TMPDIR"))
    await box.toolbox.aclose()
    assert not temp.exists()


@pytest.mark.parametrize("access", ["workspace", "read-only"])
async def test_a_home_in_the_temp_folder_stays_closed(make_box, mode, world, tmp_path, access):
    root = tmp_path.resolve()
    places = msgspec.structs.replace(world, home=root / "h", agent_dir=root / "h/.pi/agent", project=root / "p")
    write(places.agent_dir / "auth.json", "decoy")
    places.project.mkdir()
    box = make_box(access, mode, places=places, environ={"TMPDIR": str(root)})
    assert not await box.works(f"cat {places.agent_dir}/auth.json") and not await box.works(f"touch {root}/h/.bashrc")
    assert await box.works("rm $(mktemp)")
    assert await box.works("touch a") == (access == "workspace")


@pytest.mark.parametrize("inside", ["home", "agent_dir"])
async def test_a_project_that_holds_credentials_is_read_only(make_box, mode, world, inside):
    places = msgspec.structs.replace(world, **{inside: world.project / "in"})
    write(secret := world.project / "in" / (".netrc" if inside == "home" else "auth.json"), "decoy")
    box = make_box(mode=mode, places=places)
    assert not await box.works("touch new") and not await box.works(f"cat {secret}")
    assert "Tools cannot write in" in box.witness.notices[0]
    write(world.project / "later", "text")
    assert await box.sh("cat later") == "text"


async def test_with_no_landlock_tools_need_unconfined(make_box, monkeypatch, project):
    monkeypatch.setenv("PI_SANDBOX_LANDLOCK_ABI", "0")
    assert "--unconfined" in await make_box().sh("touch a")
    assert "read-only" in await make_box("read-only", unconfined=True).sh("touch a")
    assert os.listdir(project) == []
    box = make_box(unconfined=True)
    assert await box.works("touch a") and box.toolbox.description == "unconfined"


async def test_where_namespaces_are_refused_the_jail_does_without(make_rig, mode):
    if mode != "namespaces":
        pytest.skip("needs a namespace in which to forbid more")
    rig = make_rig({"calls": [["bash", {"command": "touch in ../out"}]]})
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    rig.command[:0] = ["unshare", "-Ur", "sh", "-c", forbid, "sh"]
    assert rig.run("--print", "go")[0] == 0
    assert (rig.project / "in").exists() and not (rig.root / "out").exists()


async def test_ordinary_work(make_box, mode, world):
    box = make_box(mode=mode)
    write(world.project / "a.c", "int main(void) { return 0; }")
    commands = [
        f"{sys.executable} -m venv --without-pip .venv",
        ".venv/bin/python -c 'import sys; print(sys.prefix)' | grep .venv",
        python("import multiprocessing, asyncio; multiprocessing.Lock(); asyncio.run(asyncio.to_thread(int))"),
        "mkdir -p $XDG_CACHE_HOME/x && cd $(mktemp -d) && cat <(echo a) > b && ln -s b c && rm -r $PWD",
        "echo > /dev/stderr; head -c1 /dev/urandom > /dev/null; whoami",
        *["cc a.c && ./a.out"] * bool(shutil.which("cc")),
    ]
    for command in commands:
        assert await box.works(command), box.last
    assert (world.project_state / "home/.cache/x").is_dir() and not (world.home / ".cache").exists()


async def test_pytest_with_a_local_server(make_box, mode, project):
    body = "with create_server(('localhost', 0)) as server: create_connection(server.getsockname())"
    write(project / "test_it.py", f"from socket import *\ndef test_it():\n {body}")
    box = make_box(mode=mode, environ={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 passed" in await box.sh(f"{sys.executable} -m pytest -q --tb=no")
