"""The two state machines, with no agent round them."""

import asyncio

from pi_core.agent.state import ACTIVITIES, PHASES, Activity, Phase, RunState


def test_every_state_has_a_row_and_a_way_back_to_rest():
    for table, kind, rest in ((ACTIVITIES, Activity, Activity.IDLE), (PHASES, Phase, Phase.CLOSED)):
        leading_back = {rest}
        for _ in kind:
            leading_back |= {state for state, steps in table.items() if leading_back & set(steps.values())}
        assert leading_back == set(kind)


def waiting(*steps, cancel_before=(), cancel_after=()):
    """The order in which steps that wait behind a prompt get their turn, and the state that they leave."""

    async def main():
        state, order = RunState(lambda: None), []

        async def one(number, step):
            await state.wait_to(step, undo="done")
            order.append(number)
            state.take("done")

        state.take("admit")
        tasks = [asyncio.create_task(one(*pair)) for pair in enumerate(steps)]
        await asyncio.sleep(0)
        for number in cancel_before:
            tasks[number].cancel()
        state.take("done")
        for number in cancel_after:
            tasks[number].cancel()
        await asyncio.wait(tasks, timeout=5)
        return order, state.state

    return asyncio.run(main())


def test_waiting_steps_go_in_order_and_a_cancelled_one_holds_up_nobody():
    assert waiting("pause", "admit", "compact", "admit") == ([0, 1, 2, 3], Activity.IDLE)
    assert waiting("pause", "admit", cancel_before=[0]) == ([1], Activity.IDLE)
    assert waiting("pause", "admit", cancel_after=[0]) == ([1], Activity.IDLE)


def test_a_run_that_starts_ahead_of_a_waiting_pause_is_aborted():
    async def main():
        state = RunState(lambda: None)
        state.take("admit")
        pause = asyncio.create_task(state.wait_to("pause", undo="done"))
        await asyncio.sleep(0)
        assert state.start_run().aborted
        for step in ("done", "finish", "settle", "end"):
            assert state.state is not Activity.PAUSED
            state.take(step)
        await pause
        assert state.state is Activity.PAUSED

    asyncio.run(main())
