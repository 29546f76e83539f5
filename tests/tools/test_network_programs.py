"""Real programs in the jail, against loopback servers under made-up names. Each is refused first, then allowed.

The project lies in the home folder, as most do. test_network.py has the refusals that no real program tries.
"""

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
from textwrap import dedent
from urllib.request import ProxyHandler, build_opener

import pytest

from pi_sandbox.places import Places
from rig import write
from tools.servers import certificate, online, raw_server, site  # noqa: F401

# ruff: noqa: F811

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not os.environ.get("PI_SANDBOX_TEST_PROGRAMS"), reason="set PI_SANDBOX_TEST_PROGRAMS=1"),
]
# Below the minute or more for which an installer retries a network that seems to be down.
REFUSAL_SECONDS = 45
TRUSTED = (
    "SSL_CERT_FILE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
)
NO_RETRIES = dict.fromkeys(("PIP_RETRIES", "UV_HTTP_RETRIES", "CARGO_NET_RETRY"), "0")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


@pytest.fixture
def world(world):
    (project := world.home / "code/app").mkdir(parents=True)
    return Places(world.home, world.agent_dir, project)


@pytest.fixture
def check(online, project):
    """Runs the command with allowances that fall just short of these, and then with these. Gives the last output."""

    async def run(command, allowances, **environ):
        environ |= dict.fromkeys(TRUSTED, str(project / "ca.pem"))

        async def refuse(missing, *instead, **more):
            box = online(*(one for one in allowances if one != missing), *instead, environ=environ | more)
            started, result = time.monotonic(), await box.call("bash", command=command)
            assert result.is_error
            assert f"--allow {missing}" in result.content[0].text.rpartition("[Sandbox")[2]
            assert time.monotonic() - started < REFUSAL_SECONDS
            return box.looked_up

        first, *others = allowances
        name, _, port = first.rpartition(":")
        another_name_and_port = [f"net:other.test:{port}", f"{name}:{int(port) - 1}"] if port.isdigit() else []
        assert not await refuse(first, *another_name_and_port)
        for missing in others:  # Such as the address of a name that resolves inward.
            await refuse(missing, **NO_RETRIES)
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
    package = archive({"package/package.json": '{"name": "tiny", "version": "1.0.0"}', "package/index.js": "6 * 7"})
    (site.root / "tiny.tgz").write_bytes(package)
    dist = {"tarball": f"{server.url}/tiny.tgz", "shasum": sha1(package).hexdigest()}
    version = {"name": "tiny", "version": "1.0.0", "dist": dist}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    write(site.root / "tiny", json.dumps(listing | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}}))
    token = "//other.test/:_authToken=decoy"
    write(world.home / ".npmrc", f"registry={server.url}/\n{token}\naudit=false\nupdate-notifier=false\n")
    # Yarn 2 and later read this one alone.
    later = f"npmRegistryServer: {server.url}\nnodeLinker: node-modules\nenableTelemetry: false\n"
    write(world.home / ".yarnrc.yml", later)
    write(world.home / ".yarnrc", "disable-self-update-check true\n")
    write(world.project / "package.json", '{"license": "MIT", "dependencies": {"tiny": "1"}}')
    install = program("npm") if installer == "npm" else "NODE_PATH=/usr/share/nodejs " + program("yarn", "yarnpkg")
    command = f"! grep -qs decoy ~/.npmrc ../../.npmrc && {install} install && cat node_modules/tiny/index.js"
    assert "6 * 7" in await check(command, server.allowances)


async def test_nodes_fetch(check, site):
    server = site(tls=True)
    fetch = f"fetch('{server.url}/hello').then(reply => reply.text()).then(console.log)"
    assert await check(f'{program("node")} -e "{fetch}"', server.allowances) == "hello\n"


async def test_java(check, site, project):
    server = site()
    body = f'System.out.print(new String(new java.net.URL("{server.url}/hello").openStream().readAllBytes()));'
    body += "java.net.NetworkInterface.getNetworkInterfaces(); new java.net.DatagramSocket().close();"
    write(project / "Get.java", f"class Get {{ public static void main(String[] a) throws Exception {{ {body} }} }}")
    assert await check(f"{program('java')} Get.java", server.allowances) == "hello"


@pytest.fixture
def crates(site, world):
    """Makes a project that needs a crate from the registry at this URL. Gives a PATH with Cargo on it."""

    def make(url):
        manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
        crate = archive({"tiny-1.0.0/Cargo.toml": manifest.format("tiny"), "tiny-1.0.0/src/lib.rs": "pub fn f() {}"})
        (site.root / "tiny.crate").write_bytes(crate)
        write(site.root / "config.json", json.dumps({"dl": url + "/{crate}.crate"}))
        entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(crate).hexdigest()}
        write(site.root / "ti/ny/tiny", json.dumps(entry))
        needs = '[dependencies]\ntiny = {version = "1", registry = "own"}\n'
        write(world.project / "Cargo.toml", manifest.format("app") + needs)
        write(world.project / "src/lib.rs", "pub use tiny::f;")
        write(world.home / ".cargo/config.toml", f'[registries.own]\nindex = "sparse+{url}/"\n')
        return (
            f"{subprocess.check_output([program('rustc'), '--print', 'sysroot'], text=True).strip()}/bin:{os.defpath}"
        )

    return make


async def test_cargo(check, site, crates):
    server = site(tls=True)
    assert "Downloaded tiny" in await check("cargo fetch", server.allowances, PATH=crates(server.url))


async def test_cargo_builds_from_the_users_cache(online, site, crates, world):
    environ = {"PATH": crates(f"http://127.0.0.1:{site().port}"), "HOME": str(world.home)}
    subprocess.run(["cargo", "fetch", "-q"], cwd=world.project, env=environ, check=True)
    assert "Finished" in await online(environ=environ).sh("cargo build")


async def test_maven_fetches_only_what_the_users_cache_lacks(check, site, world):
    def pom(name, parent):
        names = "<groupId>g</groupId><artifactId>{}</artifactId><version>1</version>".format
        above = f"<parent>{names(parent)}</parent>" if parent else ""
        return f"<project><modelVersion>4.0.0</modelVersion>{above}{names(name)}<packaging>pom</packaging></project>"

    server = site()
    write(world.project / "pom.xml", pom("app", "served"))
    write(site.root / "g/served/1/served-1.pom", pom("served", "cached"))
    write(world.home / ".m2/repository/g/cached/1/cached-1.pom", pom("cached", None))
    mirror = f"<mirror><id>own</id><mirrorOf>central</mirrorOf><url>{server.url}</url></mirror>"
    write(world.home / ".m2/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    assert "BUILD SUCCESS" in await check(f"{program('mvn')} -B -U validate", server.allowances)
    assert os.listdir(world.home / ".m2/repository/g") == ["cached"]


async def test_gradle(online, project):
    write(project / "settings.gradle", "")
    write(project / "build.gradle", "tasks.register('answer') { doLast { println 6 * 7 } }")
    assert (await online().sh(f"{program('gradle')} --offline --no-daemon -q answer")).split()[-1] == "42"


async def test_pytest_with_a_local_server(online, project):
    source = """
        import http.server, threading, urllib.request

        def test_it():
            server = http.server.HTTPServer(("", 0), http.server.SimpleHTTPRequestHandler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            for host in "localhost", "127.0.0.1", "0.0.0.0":
                assert b"test_it.py" in urllib.request.urlopen(f"http://{host}:{server.server_port}").read()
    """
    write(project / "test_it.py", dedent(source))
    said = await online().sh(f"{sys.executable} -m pytest -q")
    assert "1 passed" in said
    assert "[Sandbox" not in said


async def test_pyenv(online, world):
    source, root = Path(program("pyenv")).resolve().parent.parent, world.home / ".pyenv"
    for part in ("bin", "libexec", "pyenv.d"):
        shutil.copytree(source / part, root / part, symlinks=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / "versions/own"], check=True)
    write(root / "version", "own")
    environ = {"HOME": str(world.home), "PATH": f"{root}/shims:{root}/bin:{os.defpath}"}
    subprocess.run(["pyenv", "rehash"], env=environ, check=True)
    box = online(environ=environ)
    assert await box.sh("python -c 'import sys; print(sys.prefix)'") == f"{root}/versions/own\n"
    assert await box.sh("pyenv local own && pyenv version-name") == "own\n"
    assert not await box.works(f"touch {root}/shims/git")


async def test_a_node_in_nvms_folder(online, world):
    prefix = world.home / ".nvm/versions/node/v1"
    shutil.copytree(Path(program("npm")).resolve().parent.parent, prefix / "lib/node_modules/npm")
    (prefix / "bin").mkdir()
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    shutil.copy(program("node"), prefix / "bin")
    write(world.home / ".npmrc", "update-notifier=false\n")
    write(world.project / "package.json", '{"scripts": {"where": "node -p process.execPath"}}')
    box = online(environ={"PATH": f"{prefix}/bin:{os.defpath}"})
    assert await box.sh("npm run -s where") == f"{prefix}/bin/node\n"
    assert not await box.works(f"touch {prefix}/bin/git")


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
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # As its service would.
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
