"""The in-memory source keeps time exactly."""

import anyio
import pytest

import barrow
from barrow.sources.memory import Memory
from tests.support.serving import run_until_idle, serving


@pytest.mark.virtual_clock
async def test_a_postponed_job_runs_again_just_when_it_is_due():
    times = []

    @barrow.pipeline(Memory())
    async def waits(job):
        times.append(anyio.current_time())
        if len(times) < 4:
            raise barrow.Postpone(0.05)

    waits.enqueue({})
    await run_until_idle(waits)
    assert [time - times[0] for time in times] == pytest.approx([0, 0.05, 0.1, 0.15])


@pytest.mark.virtual_clock
async def test_a_delay_from_a_thread_counts_from_when_it_was_sent():
    times = []

    @barrow.pipeline(Memory())
    async def notes(job):
        times.append(anyio.current_time())

    async with serving(notes):
        await anyio.sleep(1.1)
        await notes.enqueue_async({}, delay=0.05)
        await anyio.sleep(1)
    assert times == pytest.approx([1.15])
