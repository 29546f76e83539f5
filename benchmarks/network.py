"""What the gate adds to a download and to a connection, against a loopback server under a made-up name.

    python benchmarks/network.py [--rounds 7] [--megabytes 500]

Each figure is the median of the rounds, confined and bare in turn, timed by the client itself.
"""

import argparse
import asyncio
import multiprocessing
import os
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pi_core.ui import Ui
from pi_sandbox.host.gates import Gates
from pi_sandbox.host.network.outside import Outside
from pi_sandbox.host.toolbox.tools import Toolbox
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import Policy

CONNECT = """{python} -S -c '
import socket, time
def once():
    with socket.create_connection(({host}, {port})) as connection:
        connection.sendall(b"GET /0/0 HTTP/1.0\\r\\n\\r\\n")
        connection.recv(100)
once()
started = time.perf_counter()
for _ in range(500): once()
print((time.perf_counter() - started) * 2)'"""


def serve(listener: socket.socket, certificate: str | None) -> None:
    """Answers /MEGABYTES/RATE, where a rate of 0 megabytes a second is no limit."""
    context, megabyte = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), bytes(1_000_000)
    if certificate:
        context.load_cert_chain(certificate)
    while True:
        plain = listener.accept()[0]
        with suppress(OSError), context.wrap_socket(plain, server_side=True) if certificate else plain as connection:
            size, rate = map(int, connection.recv(4096).split()[1][1:].split(b"/"))
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % (size * len(megabyte)))
            started = time.perf_counter()
            for sent in range(size):
                if rate:
                    time.sleep(max(0, started + sent / rate - time.perf_counter()))
                connection.sendall(megabyte)


def start_server(certificate: str | None = None) -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.get_context("fork").Process(target=serve, args=(listener, certificate), daemon=True).start()
        return listener.getsockname()[1]


async def measure(root: Path, plain: int, secure: int, rounds: int, size: int) -> None:
    async def resolve(host: str, port: int) -> list[str]:
        return ["127.0.0.1"]

    places, zygote = Places(root / "home", root / "home/agent", root / "project"), Zygote(None)
    places.project.mkdir()
    gates = Gates(zygote, places, Outside(resolve=resolve))
    toolbox = Toolbox(
        gates,
        places,
        "workspace",
        ui=Ui(),
        audit=Audit(places),
        environ={name: os.environ[name] for name in ("PATH", "PI_SANDBOX_NO_NAMESPACES") if name in os.environ},
        credential_variables=(),
        shell_path=None,
        command_prefix=None,
        unconfined=False,
        policy=Policy({}),
        allow=[f"net:{host}:{port}" for host in ("site.test", "localhost") for port in (plain, secure)],
    )

    async def compare(template: str, confined: str = "site.test") -> tuple[float, float]:
        bare, jailed = [], []
        for _ in range(rounds):
            command = template.replace("HOST", "localhost")
            bare.append(float(subprocess.run(command, shell=True, capture_output=True, check=True).stdout))
            result = await toolbox.run("bash", {"command": template.replace("HOST", confined)}, lambda _: None)
            jailed.append(float(result.content[0].text))
        return statistics.median(bare), statistics.median(jailed)

    downloads = {
        "TLS at 1 Gbit/s": f"https://HOST:{secure}/125/125",
        "TLS at 5 Gbit/s": f"https://HOST:{secure}/{size}/625",
        "TLS, no limit": f"https://HOST:{secure}/{size}/0",
        "plain, no limit": f"http://HOST:{plain}/{size}/0",
    }
    for name, url in downloads.items():
        bare, jailed = await compare(f"curl -sk -o /dev/null -w %{{speed_download}} {url}")
        print(f"Download, {name}: {bare / 1e6:.0f} MB/s bare, {jailed / 1e6:.0f} confined ({jailed / bare:.0%})")
    connections = {
        "to a local service": ('"HOST"', "localhost"),
        "to a host whose address is known": ("ip", "site.test"),
        "with its look-up": ('"HOST"', "site.test"),
    }
    for name, (host, confined) in connections.items():
        command = CONNECT.format(python=sys.executable, host=host, port=plain)
        bare, jailed = await compare(
            command.replace("def once", 'ip = socket.gethostbyname("HOST")\ndef once'), confined
        )
        print(f"Connection and one request, {name}: {bare:.2f} ms bare, {jailed:.2f} confined (+{jailed - bare:.2f})")
    await toolbox.aclose()
    gates.close()
    await zygote.aclose()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--megabytes", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site.test"
        subprocess.run(f"{new} -keyout - > site.pem", shell=True, cwd=folder, check=True, capture_output=True)
        ports = start_server(), start_server(f"{folder}/site.pem")
        asyncio.run(measure(Path(folder).resolve(), *ports, options.rounds, options.megabytes))


if __name__ == "__main__":
    main()
