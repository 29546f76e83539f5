"""Connections and listeners of confined commands. Every address here is a loopback one of the test's own."""

import os
import socket
import tempfile
from base64 import b64encode
from textwrap import dedent

import anyio
import pytest

from pi_sandbox.kernel.landlock import UNIX_ABI, kernel_abi
from pi_sandbox.places import Places
from rig import write
from tools.servers import certificate, online, python, raw_server, site  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.anyio

CURL = "curl -sS --cacert ca.pem"
# Through the name stub, and through the gate's proxy.
WAYS = (f"{CURL} --noproxy '*'", CURL)
ATTEMPT = """
def attempt(act, *arguments):
    try:
        act(*arguments)
    except OSError as error:
        return errno.errorcode.get(error.errno)
    return "done"
"""


async def run(box, source):
    return (await box.sh(python(ATTEMPT + dedent(source)))).partition("\n\n[")[0].split()


async def test_an_allowed_name_is_reached_and_no_other_name_or_port(online, site):
    plain, secure, closed = site(), site(tls=True), site()
    box = online(*plain.allowances, *secure.allowances, f"net:localhost:{closed.port}")
    for curl in WAYS:
        assert (
            await box.sh(f"{curl} {plain.url}/hello {secure.url}/hello -: {curl[5:]} -d ! {plain.url}") == "hellohello!"
        )
        for refused in (f"other.test:{plain.port}", f"site.test:{closed.port}"):
            said = await box.sh(f"{curl} -f http://{refused}/hello 2>&1 | tail -0")
            assert refused in said
    assert (len(plain.requests), closed.requests, set(box.looked_up)) == (4, [], {"site.test"})


async def test_the_person_is_asked_at_first_use_while_the_timeout_waits(online, site):
    async def slowly():
        await anyio.sleep(1.2)
        return "Allow once"

    server = site()
    answers = [slowly, "Allow for this session", "No, and tell the agent why", "use the mirror"]
    box, fetch = online(f"net:localhost:{server.port}", answers=answers), f"{WAYS[0]} {server.url}/hello"
    assert await box.sh(f"{fetch}; {CURL} {server.url}/hello", timeout=1) == "hellohello"
    assert f"site.test:{server.port}" in box.witness.dialogs[0].title
    assert fetch in box.witness.dialogs[0].message
    assert [await box.sh(fetch), await box.sh(fetch), len(box.witness.dialogs)] == ["hello", "hello", 2]
    for _ in range(2):
        assert "use the mirror" in await box.sh(fetch.replace("site.test", "other.test"))
    assert len(box.witness.dialogs) == 4


async def test_a_question_that_was_aborted_is_asked_again(online, raw_server):
    async def abort():
        running.cancel()
        await anyio.sleep_forever()

    box, connect = online(answers=[abort, "Allow once"]), f"cat < /dev/tcp/127.0.0.1/{raw_server().port}"
    with anyio.CancelScope() as running:
        await box.sh(connect)
    assert await box.sh(connect) == "hello"


async def test_the_question_shows_background_commands_too(online, raw_server):
    box = online(answers=["No"])
    # Until the forked shell has become sleep, it is listed under the shell's command line.
    await box.sh("sleep 60 > /dev/null 2>&1 & until grep -qa ^sleep /proc/$!/cmdline; do :; done")
    await box.sh(f"cat < /dev/tcp/127.0.0.1/{raw_server().port}")
    message = box.witness.dialogs[0].message
    assert "1 │ cat" in message
    assert "& sleep 60" in message


async def test_once_holds_for_a_background_command_until_the_next_one_ends(online, raw_server, until):
    server = raw_server()
    box = online(answers=["Allow once", "No"])
    connect = f"cat < /dev/tcp/127.0.0.1/{server.port}"
    await box.sh(f"(sleep 0.2; {connect}; sleep 1.5; {connect}) > /dev/null 2>&1 &")
    await until(lambda: server.count == 2)
    await box.sh("true")
    assert not await box.works(connect)


async def test_a_name_that_resolves_inward_needs_its_address_allowed(online, site):
    server = site()
    box = online(f"net:*:{server.port}")
    for curl in WAYS:
        assert f"localhost:{server.port}" in await box.sh(f"{curl} -f {server.url}/hello")
    assert not server.requests


async def test_a_look_up_that_carries_data_goes_nowhere(online, raw_server):
    box = online("net:*.site.test")
    source = """
        for name in "secret.other.test", "secret.site.test", "SECRET.site.test.":
            print(gethostbyname(name))
    """
    first, second, same = await run(box, source)
    assert first.startswith("127.")
    assert first != second == same
    assert not box.looked_up


async def test_a_hello_or_host_for_another_site_is_refused(online, site):
    plain, secure = site(), site(tls=True)
    box = online(*plain.allowances, *secure.allowances)
    for curl in WAYS:
        fronted = f"--connect-to other.test:443:site.test:{secure.port} https://other.test/hello"
        assert "another site, other.test" in await box.sh(f"{curl} {fronted}")
        assert "another site, other.test" in await box.sh(f"{curl} -H 'Host: other.test' {plain.url}/hello")
    assert plain.requests == secure.requests == []


async def test_a_second_thread_cannot_change_the_address(online, raw_server, until):
    allowed, closed = raw_server(), raw_server()
    source = f"""
        import ctypes, threading
        sys.setswitchinterval(1e-5)
        libc, ports = ctypes.CDLL(None), [port.to_bytes(2) for port in ({allowed.port}, {closed.port})]
        first = AF_INET.to_bytes(2, sys.byteorder) + ports[0] + inet_aton("127.0.0.1")
        address = ctypes.create_string_buffer(first, 16)
        def flip():
            while True:
                for port in ports:
                    ctypes.memmove(ctypes.addressof(address) + 2, port, 2)
        threading.Thread(target=flip, daemon=True).start()
        outcomes = []
        while len(outcomes) < 100 or (len(set(outcomes)) < 2 and len(outcomes) < 5000):
            with socket() as sock:
                outcomes.append(libc.connect(sock.fileno(), address, 16))
        print(outcomes.count(0), outcomes.count(-1), flush=True)
        os._exit(0)
    """
    connected, refused = map(int, await run(online(f"net:localhost:{allowed.port}"), source))
    assert connected and refused
    await until(lambda: allowed.count == connected)
    assert not closed.count


async def test_no_other_call_or_protocol_names_an_address(online, raw_server, mode):
    tcp = raw_server()
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        source = f"""
            to = "127.0.0.1", {tcp.port}
            print(attempt(socket().connect, to), attempt(socket(AF_INET6).connect, ("::ffff:127.0.0.1", {tcp.port})))
            print(attempt(socket().connect, ("0.0.0.0", {tcp.port})))
            print(attempt(socket().sendto, b"x", MSG_FASTOPEN, to))
            print(attempt(socket().sendmsg, [b"x"], [], MSG_FASTOPEN, to))
            print(attempt(socket().setsockopt, IPPROTO_TCP, 30, 1), attempt(socket, AF_INET, SOCK_STREAM, 262))
            print(attempt(socket().setsockopt, SOL_SOCKET, SO_BINDTODEVICE, b""))
            print(attempt(socket, AF_INET, SOCK_SEQPACKET))
            print(*(attempt(socket().setsockopt, IPPROTO_IP, join, b"") for join in (IP_ADD_MEMBERSHIP, 42)))
            to = {udp.getsockname()}
            for family, ip in (AF_INET, to[0]), (AF_INET6, f"::ffff:{{to[0]}}"):
                (sock := socket(family, SOCK_DGRAM)).bind(("", 0))
                print(*(attempt(sock.sendto, b"x", flags, (ip, to[1])) for flags in (MSG_MORE, 0)))
            print(attempt(socket(type=SOCK_DGRAM).connect, to), attempt(socket(type=SOCK_DGRAM).bind, to))
        """
        refusals = [*["EACCES"] * 3, *["ENOTSUP"] * 3, "EPROTONOSUPPORT", "EPERM", "EPERM"]
        datagrams = ["done"] * 6 if mode == "namespaces" else [*["EPIPE"] * 4, "EACCES", "EACCES"]
        assert await run(online(), source) == [*refusals, "ENODEV", "ENODEV", *datagrams]
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)
    assert not tcp.count


async def test_sockets_behave_as_usual(online, raw_server):
    server = raw_server()
    source = f"""
        import select
        with socket() as finder:
            finder.bind(("", 0))
            own = finder.getsockname()
        client = socket()
        print(own[0], attempt(client.connect, own))
        listener = socket()
        listener.bind(own)
        print(attempt(socket().bind, own), attempt(listener.listen), attempt(listener.listen, 5))
        print(attempt(client.connect, own), attempt(client.connect, own))
        client.close()
        print(listener.accept()[0].recv(1))
        listener.close()
        print(attempt(socket().connect, own))
        both = create_server(("", 0), family=AF_INET6, dualstack_ipv6=True)
        print(*(attempt(create_connection, (ip, both.getsockname()[1]), 5) for ip in ("127.0.0.1", "::1")))
        bound = socket()
        bound.bind(("127.0.0.1", 0))
        bound.connect((gethostbyname("site.test"), {server.port}))
        print(bound.recv(5), bound.recv(1), bound.get_inheritable(), attempt(create_connection, ("site.test", own[1])))
        print(if_nameindex()[0][1])
    """
    box = online(f"net:site.test:{server.port}", f"net:localhost:{server.port}")
    assert await run(box, source) == [
        *("127.0.0.1", "ECONNREFUSED", "EADDRINUSE", "done", "done", "done", "EISCONN", "b''", "ECONNREFUSED"),
        *("done", "done", "b'hello'", "b''", "False", "EACCES", "lo"),
    ]


async def test_an_allowed_host_that_cannot_be_reached_is_named(online):
    with socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        port = idle.getsockname()[1]
        box = online(f"net:*:{port}", f"net:localhost:{port}")
        for curl in WAYS:
            said = await box.sh(f"{curl} site.test:{port} absent.test:{port}")
            assert f"site.test:{port} is allowed, but cannot be reached: Connection refused" in said
            assert f"absent.test:{port} is allowed, but cannot be reached: Name or service not known" in said


async def test_large_bodies_pass_whole_in_both_directions(online, site, project):
    server = site(tls=True)
    (project / "sent").write_bytes(os.urandom(5 << 20))
    box = online(*server.allowances)
    assert await box.works(f"{WAYS[0]} -H Expect: --data-binary @sent {server.url} | cmp - sent")


async def test_a_server_is_reached_from_outside_and_from_a_later_gate(online, project, until):
    box = online()
    serve = """
        listeners = create_server(("", 0)), create_server("dev.sock", family=AF_UNIX)
        open("port", "w").write(str(listeners[0].getsockname()[1]))
        import select
        while True:
            select.select(listeners, [], [])[0][0].accept()[0].sendall(b"hello")
    """
    await box.sh(f"({python(dedent(serve))}\n) >/dev/null 2>&1 &")
    await until(lambda: (project / "port").exists() and (project / "port").read_text())
    port = int((project / "port").read_text())
    with socket.create_connection(("127.0.0.1", port)) as browser:
        assert browser.recv(5) == b"hello"
    (first,) = box.gates.links.values()
    assert [(one.address, one.port) for one in await first.listeners() if one.port] == [("127.0.0.1", port)]
    box.toolbox._inside._planned = None  # As when an allowance has changed.
    source = f"""
        (unix := socket(AF_UNIX)).connect("dev.sock")
        print(unix.recv(5), create_connection(("localhost", {port})).recv(5))
    """
    assert await run(box, source) == ["b'hello'"] * 2
    assert len(box.gates.links) == 2
    assert await run(online(), f"print(attempt(create_connection, ('127.0.0.1', {port})))") == ["EACCES"]


async def test_a_port_is_the_jails_own_only_while_it_listens_at_that_address(online, raw_server):
    box, users = online(), raw_server()
    port = int((await run(box, "print(create_server(('', 0)).getsockname()[1])"))[0])
    later = raw_server(address=("127.0.0.1", port))
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as shared:
        source = f"""
            beside = create_server(("127.0.0.2", {users.port}))
            print(*(attempt(create_connection, ("127.0.0.1", port)) for port in ({port}, {users.port})))
            print(attempt(lambda: create_server({shared.getsockname()}, reuse_port=True)))
            # The user's programs would try this one first for localhost.
            print(attempt(lambda: create_server(("::1", {users.port}), family=AF_INET6)))
        """
        assert await run(box, source) == ["EACCES", "EACCES", "EADDRINUSE", "EADDRINUSE"]
    assert later.count == users.count == 0


async def test_nothing_listens_on_a_providers_port(online):
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    listen = python(f"create_server(('', {port}))")
    assert "a model provider is set up there" in await online(providers=[f"http://localhost:{port}/v1"]).sh(listen)
    assert "your proxy" in await online(outside={"HTTPS_PROXY": f"me:decoy@localhost:{port}"}).sh(listen)
    assert await online(outside={"HTTPS_PROXY": f"proxy.test:{port}"}).works(listen)


async def test_unix_sockets_are_the_jails_own_or_allowed(online, raw_server, world, repo):
    paths = [str(world.home.parent / name) for name in ("allowed", "closed")]
    abstract = f"\0{world.home}"
    _, closed, hidden = (raw_server(address=address) for address in (*paths, abstract))
    (repo / "link").symlink_to(paths[1])
    source = f"""
        for to in {paths[0]!r}, {paths[1]!r}, "link", {abstract!r}:
            print(attempt(socket(AF_UNIX).connect, to))
        for name in "src/own", f"{{os.environ['TMPDIR']}}/own{{time.time()}}", {abstract!r}, "":
            server = create_server(name, family=AF_UNIX)
            print(attempt(socket(AF_UNIX).connect, name or server.getsockname()))
            if name.startswith("/"):
                print(server.getsockname() == name, os.unlink(name))
        print(attempt(socket(AF_UNIX).bind, ".git/hooks/pre-commit"), attempt(socket(AF_UNIX).bind, "../outside"))
    """
    assert await run(online(f"socket:{paths[0]}"), source) == [
        *("done", "EACCES", "EACCES", "ECONNREFUSED", "done", "done", "True", "None", "done", "done"),
        *("EACCES", "EACCES"),
    ]
    assert closed.count == hidden.count == 0
    assert not (repo / ".git/hooks/pre-commit").exists()


async def test_a_datagram_socket_of_the_jails_own_is_reached(online, mode):
    if mode != "namespaces" or kernel_abi() < UNIX_ABI:
        pytest.skip("needs a namespace, and Landlock 9")
    source = """
        server, client = (socket(AF_UNIX, SOCK_DGRAM) for _ in range(2))
        server.bind("own"), client.connect("own"), client.send(b"first")
        print(server.recv(9).decode())
    """
    assert await run(online(), source) == ["first"]


async def test_a_socket_swapped_in_during_a_bind_does_not_pass_for_the_jails_own(online):
    source = """
        import contextlib
        os.chdir(FOLDER)
        pids = []
        for _ in range(2):
            if not (pid := os.fork()):
                # A rename that the gate has left to the kernel is made whenever this process next runs.
                os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
                while True:
                    with contextlib.suppress(OSError):
                        os.link("theirs", "spare")
                    with contextlib.suppress(OSError):
                        os.rename("spare", "own")
            pids.append(pid)
        for _ in range(500):
            with contextlib.suppress(OSError), socket(AF_UNIX) as own:
                attempt(os.unlink, "own")
                own.bind("own")
        for pid in pids:
            os.kill(pid, 9)
        print(attempt(socket(AF_UNIX).connect, "theirs"))
    """
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.create_server(f"{folder}/theirs", family=socket.AF_UNIX),
    ):
        assert await run(online(), source.replace("FOLDER", repr(folder))) == ["EACCES"]


async def test_a_connection_that_was_begun_for_one_host_serves_no_other(online, raw_server):
    """The caller's memory changes while the first server, whose queue is full, keeps the gate waiting."""
    second = raw_server()
    with socket.create_server(("127.0.0.1", 0), backlog=0) as first, socket.create_connection(first.getsockname()):
        ports = first.getsockname()[1], second.port
        source = f"""
            import ctypes, threading
            at = lambda port: AF_INET.to_bytes(2, sys.byteorder) + port.to_bytes(2) + inet_aton(ip)
            ip, sock = gethostbyname("site.test"), socket()
            address = ctypes.create_string_buffer(at({ports[0]}), 16)
            threading.Timer(0.5, setattr, [address, "raw", at({ports[1]})]).start()
            ctypes.CDLL(None).connect(sock.fileno(), address, 16)
            sock.settimeout(5)
            print(sock.recv(5).decode())
        """
        box = online(*(f"net:{host}:{port}" for host in ("site.test", "localhost") for port in ports))
        assert await run(box, source) == ["hello"]


async def test_the_users_proxy_carries_all_and_its_password_stays_outside(online, raw_server, project):
    heads = []

    def serve(connection):
        heads.append(connection.recv(4096))
        if heads[-1].startswith(b"CONNECT"):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    write(project / "ca.pem", "")
    variables = {"ALL_PROXY": f"http://me:decoy@127.0.0.1:{raw_server(serve).port}"}
    box = online("net:far.test", outside=variables, environ=variables)
    assert [await box.sh(f"{curl} http://far.test/a") for curl in WAYS] == ["hello"] * 2
    assert [head.split()[:2] for head in heads] == [[b"CONNECT", b"far.test:80"], [b"GET", b"http://far.test/a"]]
    assert all(b64encode(b"me:decoy") in head for head in heads)
    assert "decoy" not in await box.sh(f"env; {CURL} http://other.test/")
    assert len(heads) == 2


async def test_a_client_that_leaves_tls_to_its_proxy_gets_a_verified_connection(online, site, project):
    server = site(tls=True)
    ask = f'{CURL} -d hi --request-target {server.url}/ -H "Host: site.test" --noproxy "*" "$https_proxy"'
    assert await online(*server.allowances, outside={"SSL_CERT_FILE": f"{project}/ca.pem"}).sh(ask) == "hi"
    assert "certificate verify failed" in await online(*server.allowances).sh(ask)
    assert len(server.requests) == 1


@pytest.mark.typescript
async def test_yarn_passes_over_closed_settings_above_the_project(online, world):
    write(world.home / ".npmrc", "token=decoy")
    write((project := world.home / "app") / "yarn.lock", "")
    for name in ("yarn.js", "other.js"):
        write(project / name, "console.log(JSON.stringify(require('fs').readFileSync('../.npmrc', 'utf8')))")
    box = online(places=Places(world.home, world.agent_dir, project))
    assert await box.sh("node yarn.js") == '""\n'
    assert "EACCES" in await box.sh("node other.js")
