"""The least that an agent of our design must do for a workload of race.py. `floors.py` times it.

It starts a process for each extension, imports our libraries, and moves the same bytes. It has no jail, no session, no
events and no checks.

    stand_in.py PLAN_FILE [hold]

With `hold` it prints a line when it is done, and stays until its input ends.
"""

import gc
import marshal
import os
import sys

# Worker n reads descriptor FIRST + 2n, and answers on the next.
FIRST = 100
ZYGOTE = f"""
import gc, os, sys
gc.disable()
sys.path += sys.argv[2:]
import asyncio, msgspec
for fd in range({FIRST}, {FIRST} + 2 * int(sys.argv[1]), 2):
    if not os.fork():
        loop = asyncio.new_event_loop()
        loop.add_reader(fd, lambda: os.write(fd + 1, os.read(fd, 1) or os._exit(0)))
        loop.run_forever()
os._exit(0)
"""
NODE = """
const fs = require("fs"), fd = +process.argv[1], byte = Buffer.alloc(1);
while (fs.readSync(fd, byte)) fs.writeSync(fd + 1, byte);
"""


def spawn(*argv: str) -> None:
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    os.posix_spawnp(argv[0], argv, os.environ, file_actions=quiet)


def start_workers(count: int, language: str) -> list[tuple[int, int]]:
    """Our ends of each one's pipes."""
    ends = []
    for fd in range(FIRST + 200, FIRST + 200 + 2 * count, 2):
        (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
        ends.append((os.dup2(ours_out, fd, False), os.dup2(ours_in, fd + 1, False)))
        os.dup2(theirs_in, fd - 200)
        os.dup2(theirs_out, fd - 199)
        os.closerange(3, FIRST)
    if language == "py":
        spawn(sys.executable, "-I", "-S", "-c", ZYGOTE, str(count), *sys.path[1:])
    for number in range(count if language == "ts" else 0):
        spawn("node", "-e", NODE, str(FIRST + 2 * number))
    return ends


def main() -> None:
    gc.disable()
    with open(sys.argv[1], "rb") as file:
        plan = marshal.load(file)
    workers = start_workers(plan["workers"], plan["language"])

    import asyncio
    import socket
    import subprocess

    import anyio._backends._asyncio  # noqa: F401
    import httptools
    import msgspec

    class Reply:
        def __init__(self) -> None:
            self.pieces, self.is_whole = [], False
            self.on_body = self.pieces.append

        def on_message_complete(self) -> None:
            self.is_whole = True

    def ask(some: list[tuple[int, int]]) -> None:
        for out, back in some:
            os.write(out, b".")
            os.read(back, 1)

    asyncio.new_event_loop()
    if plan["session"]:
        with open(plan["session"], "rb") as file:
            history = [msgspec.json.decode(line) for line in file]
        msgspec.msgpack.decode(msgspec.msgpack.encode(history))
        msgspec.json.encode(history)
    ask(workers)
    server, body = socket.create_connection(("127.0.0.1", plan["port"])), memoryview(bytes(max(plan["sizes"])))
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for turn, size in enumerate(plan["sizes"], 1):
        server.sendall(b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % size)
        server.sendall(body[:size])
        parser = httptools.HttpResponseParser(reply := Reply())
        while not reply.is_whole:
            parser.feed_data(server.recv(1 << 18))
        msgspec.json.Decoder().decode_lines(b"".join(reply.pieces).replace(b"data: ", b"").removesuffix(b"[DONE]\n\n"))
        if turn < len(plan["sizes"]):
            ask(workers[:4])  # Three handlers and the tool server.
            if plan["command"]:
                subprocess.run(["bash", "-c", plan["command"]], stdout=subprocess.DEVNULL, check=True)
    if sys.argv[2:]:
        print(flush=True)
        sys.stdin.read()
    os._exit(0)


main()
