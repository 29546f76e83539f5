"""Real programs in the jail, against loopback servers under made-up names. Each is refused first, then allowed."""

import getpass
import glob
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from hashlib import sha1, sha256
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from rig import write
from tools.servers import Handler, certificate, online, raw_server, site  # noqa: F401

# ruff: noqa: F811

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not os.environ.get("PI_SANDBOX_TEST_PROGRAMS"), reason="set PI_SANDBOX_TEST_PROGRAMS=1"),
]
# Below the minute or more for which an installer retries a network that seems to be down.
REFUSAL_SECONDS = 45


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


@pytest.fixture
def check(online, project):
    """Runs the command with no allowance, and then with these. Gives the second output."""

    async def run(command, allowances, **environ):
        trusted = ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO")
        environ |= dict.fromkeys(trusted, str(project / "ca.pem"))
        started, refused = time.monotonic(), await online(environ=environ).call("bash", command=command)
        assert refused.is_error
        assert allowances[0].partition(":")[2] in refused.content[0].text.rpartition("[Sandbox")[2]
        assert time.monotonic() - started < REFUSAL_SECONDS
        allowed = await online(*allowances, environ=environ).call("bash", command=command)
        assert not allowed.is_error, allowed.content[0].text
        return allowed.content[0].text

    return run


def archive(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.mark.parametrize("installer", ["pip", "uv"])
async def test_python_installers(check, site, installer):
    server, folder = site(tls=True), site.root / "simple/tiny"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    install = f"{sys.executable} -m pip install --disable-pip-version-check"
    if installer == "uv":
        install = f"{program('uv')} pip install --python {sys.executable}"
    command = f"{install} -q --index-url {server.url}/simple --target lib tiny && {sys.executable} lib/tiny.py"
    assert "installed" in await check(command, server.allowances)


@pytest.mark.parametrize("installer", ["npm", "yarn"])
async def test_node_installers_with_the_users_npmrc(check, site, world, installer):
    server = site(tls=True)
    for name in (".npmrc", ".yarnrc"):
        write(world.project.parent / name, "# As when the project lies in the home folder.\n")
    package = archive({"package/package.json": '{"name": "tiny", "version": "1.0.0"}', "package/index.js": "6 * 7"})
    (site.root / "tiny.tgz").write_bytes(package)
    dist = {"tarball": f"{server.url}/tiny.tgz", "shasum": sha1(package).hexdigest()}
    version = {"name": "tiny", "version": "1.0.0", "dist": dist}
    write(
        site.root / "tiny",
        json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}),
    )
    write(world.home / ".npmrc", f"registry={server.url}/\naudit=false\nupdate-notifier=false\n")
    write(world.home / ".yarnrc", "disable-self-update-check true\n")
    write(world.project / "package.json", '{"license": "MIT", "dependencies": {"tiny": "1"}}')
    install = program("npm") if installer == "npm" else "NODE_PATH=/usr/share/nodejs " + program("yarn", "yarnpkg")
    command = f"grep -q site.test ~/.npmrc && {install} install && cat node_modules/tiny/index.js"
    assert "6 * 7" in await check(command, server.allowances)


async def test_nodes_fetch(check, site):
    server = site(tls=True)
    fetch = f"fetch('{server.url}/hello').then(reply => reply.text()).then(console.log)"
    assert await check(f'{program("node")} -e "{fetch}"', server.allowances) == "hello\n"


async def test_java(check, site, project):
    server = site()
    body = f'System.out.print(new String(new java.net.URL("{server.url}/hello").openStream().readAllBytes()));'
    write(project / "Get.java", f"class Get {{ public static void main(String[] a) throws Exception {{ {body} }} }}")
    assert await check(f"{program('java')} Get.java", server.allowances) == "hello"


async def test_cargo(check, site, project):
    server, manifest = site(tls=True), '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = archive({"tiny-1.0.0/Cargo.toml": manifest.format("tiny"), "tiny-1.0.0/src/lib.rs": ""})
    (site.root / "tiny.crate").write_bytes(crate)
    write(site.root / "config.json", json.dumps({"dl": server.url + "/{crate}.crate"}))
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(crate).hexdigest()}
    write(site.root / "ti/ny/tiny", json.dumps(entry))
    write(project / "Cargo.toml", manifest.format("app") + '[dependencies]\ntiny = {version = "1", registry = "own"}\n')
    write(project / ".cargo/config.toml", f'[registries.own]\nindex = "sparse+{server.url}/"\n')
    write(project / "src/lib.rs", "")
    rustc = subprocess.run([program("rustc"), "--print", "sysroot"], capture_output=True, text=True).stdout.strip()
    assert "Downloaded tiny" in await check("cargo fetch", server.allowances, PATH=f"{rustc}/bin:{os.defpath}")


@pytest.fixture
def upstream(site, git):
    """A repository that holds a pre-commit hook, ready to be served as plain files."""
    folder = site.root / "hooks"
    write(folder / ".pre-commit-hooks.yaml", "- {id: greet, name: greet, entry: echo greeted, language: system}\n")
    for arguments in ("init -b main", "add .", "commit -m first", "tag v1", "update-server-info"):
        git(*arguments.split(), cwd=folder)
    return folder


async def test_git_over_https(check, site, upstream):
    server = site(tls=True)
    assert "greet" in await check(f"git clone -q {server.url}/hooks/.git c && cat c/.pre*", server.allowances)


async def test_pre_commit(check, site, upstream, repo):
    server = site(tls=True)
    hooks = {"repo": f"{server.url}/hooks/.git", "rev": "v1", "hooks": [{"id": "greet", "verbose": True}]}
    write(repo / ".pre-commit-config.yaml", json.dumps({"repos": [hooks]}))
    assert "greeted" in await check(f"{program('pre-commit')} run --all-files", server.allowances)


@pytest.fixture
def agent(world, until):
    """The user's SSH agent. Its key is in no file."""
    key, path = world.home.parent / "key", str(world.home.parent / "agent")
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with subprocess.Popen([program("ssh-agent"), "-D", "-a", path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        subprocess.run(["ssh-add", "-q", key], env={"SSH_AUTH_SOCK": path}, check=True)
        key.unlink()
        yield path, key.with_suffix(".pub")
        process.terminate()


async def test_git_over_ssh(check, raw_server, upstream, agent, world):
    sshd, key = program("sshd", "/usr/sbin/sshd"), world.home.parent / "host_key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    options = [f"-o{option}" for option in (f"AuthorizedKeysFile={agent[1]}", "StrictModes=no", "UsePAM=yes")]
    command = [sshd, "-i", "-e", "-f", os.devnull, "-h", key, *options]
    port = raw_server(lambda connection: subprocess.run(command, stdin=connection, stdout=connection)).port
    write(world.project / "known", f"[site.test]:{port} {key.with_suffix('.pub').read_text()}")
    ssh = "ssh -F /dev/null -o BatchMode=yes -o UserKnownHostsFile=known"
    clone = f"git clone -q ssh://{getpass.getuser()}@site.test:{port}{upstream} c && cat c/.pre*"
    allowances = [f"net:site.test:{port}", f"net:localhost:{port}", f"socket:{agent[0]}"]
    assert "greet" in await check(clone, allowances, GIT_SSH_COMMAND=ssh, SSH_AUTH_SOCK=agent[0])


async def test_a_commit_is_signed_through_an_allowed_agent(check, agent, repo, git):
    settings = {
        "gpg.format": "ssh",
        "user.signingkey": f"key::{agent[1].read_text().strip()}",
        "commit.gpgsign": "true",
    }
    for name, value in settings.items():
        git("config", "--global", name, value)
    await check("git commit -q --allow-empty -m signed", [f"socket:{agent[0]}"], SSH_AUTH_SOCK=agent[0])
    assert "gpgsig" in git("cat-file", "commit", "HEAD")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as finder:
        return finder.getsockname()[1]


@pytest.fixture(scope="module")
def postgres():
    """Its port, and the folder of its socket."""
    programs = Path(program("initdb", *glob.glob("/usr/lib/postgresql/*/bin/initdb"))).parent
    with tempfile.TemporaryDirectory() as folder:
        options, port = {"check": True, "cwd": folder, "stdout": subprocess.DEVNULL}, free_port()
        if os.geteuid() == 0:
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
            os.chmod(folder, 0o755)
        subprocess.run([programs / "initdb", "-D", "data", "-U", "me", "-A", "trust", "--no-sync"], **options)
        control = [programs / "pg_ctl", "-D", "data", "-l", "log"]
        subprocess.run([*control, "-o", f"-p {port} -k {folder} -h 127.0.0.1", "start"], **options)
        yield port, folder
        subprocess.run([*control, "-m", "immediate", "stop"], **options)


async def test_psql_by_port_and_by_socket(check, postgres):
    (port, folder), query = postgres, f"{program('psql')} \"$DATABASE_URL\" -Atc 'select 6 * 7'"
    url = f"postgresql://me:decoy@localhost:{port}/postgres"
    assert await check(query, [f"net:localhost:{port}", "env:DATABASE_URL"], DATABASE_URL=url) == "42\n"
    url = f"postgresql:///postgres?user=me&host={folder}&port={port}"
    assert await check(query, [f"socket:{folder}/.s.PGSQL.{port}"], DATABASE_URL=url) == "42\n"


async def test_vite_is_opened_from_outside(online, project, until):
    box, port = online(), free_port()
    write(project / "index.html", "<p>hello")
    await box.sh(f"{program('vite')} --host --port {port} > log 2>&1 &")
    await until(lambda: (project / "log").exists() and str(port) in (project / "log").read_text())
    page = build_opener(ProxyHandler({})).open(f"http://localhost:{port}/").read().decode()
    assert "hello" in page
    assert "@vite/client" in page


async def test_headless_chromium(check, site):
    server = site()
    write(site.root / "page.html", "<p id=x></p><script>x.textContent = 6 * 7</script>")
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update"
    # The browser's calls to its maker go straight to a resolver that knows no name.
    flags += " --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE site.test'"
    command = f"{program('chromium')} {flags} --dump-dom {server.url}/page.html 2>/dev/null | grep '>42<'"
    await check(command, server.allowances)
