"""Programs that run beside an extension."""

import time

import psutil
import pytest

HELPERS = """
import anyio, signal
from anyio.streams.buffered import BufferedByteReceiveStream

async def sh(script, **options):
    return await pi.spawn("sh", ["-c", script], **options)

async def everything(stream):
    return b"".join([data async for data in stream])

async def talk():
    async with await sh('while read line; do echo "$GREETING $line"; done; exit 3', env={"GREETING": "hi"}) as child:
        lines, heard = BufferedByteReceiveStream(child.stdout), []
        with anyio.move_on_after(0.05):
            await child.stdout.receive()
        for word in (b"one", b"\\xff"):
            await child.stdin.send(word + b"\\n")
            heard.append(await lines.receive_until(b"\\n", 100))
        running = child.returncode
        await child.stdin.aclose()
        return heard, running, await child.wait()

async def signalled():
    polite = await sh('trap "echo bye >&2; exit 7" TERM; echo up; while :; do sleep 0.01; done', stderr="pipe")
    await polite.stdout.receive()
    polite.terminate()
    blunt = await sh("exec sleep 30")
    blunt.send_signal(signal.SIGHUP)
    return await polite.wait(), await everything(polite.stderr), await blunt.wait()

async def held_back():
    child = await sh('yes | head -c 3000000')
    await asyncio.sleep(0.2)
    return child.returncode, len(await everything(child.stdout)), await child.wait()

async def round_trip():
    child = await sh("cat")
    async def feed():
        await child.stdin.send(bytes(range(256)) * 4000)
        await child.stdin.aclose()
    return (await asyncio.gather(feed(), everything(child.stdout)))[1] == bytes(range(256)) * 4000

async def family():
    child = await sh("sleep 30 & echo $!; wait")
    return [child.pid, int(await child.stdout.receive())]

scope |= locals()
"""


@pytest.fixture
def agent(worker):
    return worker(HELPERS, grants=["run:sh", "control"])


def test_pipes_signals_and_exit_codes(agent):
    assert agent.do("talk()") == ([b"hi one", b"hi \xff"], None, 3)
    assert agent.do("signalled()") == (7, b"bye\n", -1)
    assert agent.do("round_trip()") is True
    assert agent.do("await (await sh('echo said >&2; sleep 0.1')).wait()") == 0 and "said" in agent.log
    assert "run:ls" in agent.do("pi.spawn('ls')") and "run:ls" in agent.errors[0]


def test_a_program_waits_for_its_reader_and_has_a_lasting_home(agent):
    assert agent.do("held_back()") == (None, 3_000_000, 0)
    agent.do("(await pi.exec('sh', ['-c', 'echo kept > ~/note'])).code")
    agent.reload()
    assert agent.do("await everything((await sh('cat ~/note')).stdout)") == b"kept\n"
    assert not (agent.project.parent / "home/note").exists()


@pytest.mark.parametrize("ending", ["new_session", "reload", "death"])
def test_programs_end_with_the_session_and_the_worker(agent, ending):
    pids = agent.do("family()")
    assert all(map(psutil.pid_exists, pids))
    if ending == "death":
        agent.do("asyncio.get_running_loop().call_later(0.05, __import__('os')._exit, 1) and None")
        agent.wait_until(lambda: agent.errors)
    else:
        getattr(agent, ending)()
    agent.wait_until(lambda: not any(map(psutil.pid_exists, pids)))


def test_running_programs_are_limited_in_number_and_size(agent, monkeypatch):
    monkeypatch.setattr("pi_sandbox.host.brokers.programs.SPAWNS_AT_ONCE", 2)
    assert agent.do("[await (await sh('true')).wait() for _ in range(3)]") == [0, 0, 0]
    started = time.monotonic()
    many = "await (await sh('for n in $(seq 70); do sleep 20 & done; wait')).wait()"
    assert "more than 64 processes" in agent.do(many) and time.monotonic() - started < 15
    assert "running already" in agent.do("[await sh('sleep 20') for _ in range(3)]")
