"""The order in which requests are admitted, with a budget of 25,600: 1,600 is kept for those of up to 100."""

import asyncio
import threading
from functools import partial
from itertools import count
from time import sleep

import numpy as np
import pytest

from clserve.api import admission as module
from clserve.api.admission import Admission, Ticket
from clserve.api.host_work import HostWork
from clserve.engine import fair_queue as queue_module
from clserve.engine.fair_queue import FairQueue
from clserve.errors import ServiceError
from clserve.runtime.pool import Pool
from clserve.settings import Settings


@pytest.fixture(autouse=True)
def unpaced(monkeypatch):
    monkeypatch.setattr(module, "_FEW", 99)


class Desk:
    def __init__(self, owners=(), **settings):
        self.admission = Admission(Settings(memory_budget=25_600, **{"max_wait": 60} | settings), owners)

    async def ask(self, size, ticket=None, seconds_left=None, owner=b""):
        ticket = ticket or Ticket()
        ticket.owner = owner
        ticket.asking = asyncio.create_task(self.admission.hold(ticket, size, seconds_left))
        await asyncio.sleep(0)
        return ticket

    def release(self, *tickets):
        for ticket in tickets:
            self.admission.release(ticket)


def sizes(*tickets):
    return [ticket.size for ticket in tickets]


def test_small_requests_pass_a_queue_of_large_ones_but_cannot_keep_it_waiting():
    async def scenario(desk):
        smalls = [await desk.ask(100) for _ in range(60)]
        large, later = await desk.ask(23_000), await desk.ask(200)
        late_small = await desk.ask(100)
        assert sizes(smalls[-1], large, later, late_small) == [100, 0, 0, 0]
        desk.release(*smalls[:45])
        assert sizes(large, later, late_small) == [23_000, 200, 100]
        blocked = await desk.ask(20_000)
        desk.release(*smalls[45:])
        assert sizes(blocked, await desk.ask(100)) == [0, 100]

    asyncio.run(scenario(Desk()))


def test_a_key_that_floods_takes_neither_the_next_room_nor_the_queue_from_another():
    async def scenario(desk):
        flood = [await desk.ask(6000, owner=b"flood") for _ in range(8)]
        with pytest.raises(ServiceError, match="3 requests are waiting"):
            await flood[-1].asking
        others = [await desk.ask(6000, owner=b"other") for _ in range(3)]
        desk.release(*flood[:2])
        assert sizes(*others, flood[4]) == [6000, 6000, 0, 0]
        desk.release(flood[2])
        assert sizes(others[2], flood[4]) == [0, 6000]

    asyncio.run(scenario(Desk(max_queue=3)))


def test_a_request_above_the_budget_runs_alone():
    async def scenario(desk):
        first, giant, after = await desk.ask(200), await desk.ask(99_000), await desk.ask(200)
        desk.release(first)
        assert sizes(giant, after, await desk.ask(100)) == [99_000, 0, 100]
        desk.release(giant)
        assert after.size == 200

    asyncio.run(scenario(Desk()))


def test_two_that_hold_memory_and_both_need_more_do_not_wait_for_each_other():
    async def scenario(desk):
        one, other = await desk.ask(10_000), await desk.ask(10_000)
        await desk.ask(20_000, one)
        await desk.ask(20_000, other)
        assert sizes(one, other) == [20_000, 10_000]
        desk.release(one)
        assert other.size == 20_000

    asyncio.run(scenario(Desk()))


def test_holding_memory_for_its_json_moves_no_request_ahead():
    async def scenario(desk):
        running, earlier, later = await desk.ask(20_000), await desk.ask(20_000), await desk.ask(50)
        await desk.ask(20_000, later)
        desk.release(running)
        assert sizes(earlier, later) == [20_000, 50]

    asyncio.run(scenario(Desk()))


def test_stalled_uploads_do_not_keep_out_a_request_that_has_arrived_whole():
    async def scenario(desk):
        await desk.ask(1)
        blocked = await desk.ask(1)
        await desk.admission.hold(whole := Ticket(), 1, whole=True)
        assert sizes(blocked, whole) == [0, 1]

    asyncio.run(scenario(Desk(max_jobs=1)))


def test_a_client_that_holds_much_must_hurry_while_others_wait():
    async def scenario(desk):
        holder = await desk.ask(24_000)
        assert desk.admission.least_rate(holder) == 10
        await desk.ask(200)
        assert desk.admission.least_rate(holder) == 400

    asyncio.run(scenario(Desk(min_transfer_rate=10)))


def test_jobs_the_queue_the_wait_and_a_deadline_each_have_their_limit():
    async def scenario(desk):
        await desk.ask(1)
        tickets = [await desk.ask(1), await desk.ask(1, seconds_left=0.01), await desk.ask(1)]
        for ticket, words in zip(tickets, ("within 0.05 s", "deadline", "2 requests are waiting"), strict=True):
            with pytest.raises(ServiceError, match=words):
                await ticket.asking
        assert desk.admission.usage() == {"bytes": 1, "budget_bytes": 25_600, "jobs": 1, "waiting": 0}

    asyncio.run(scenario(Desk(max_jobs=1, max_queue=2, max_wait=0.05)))


def test_past_a_few_large_requests_another_starts_only_when_the_loop_has_time(monkeypatch):
    worked = count()
    monkeypatch.setattr(module, "_FEW", 2)
    monkeypatch.setattr(module, "_SLOWEST_PACE_SECONDS", 50)
    monkeypatch.setattr(module, "thread_time", lambda: next(worked))

    async def scenario(desk):
        tickets = [await desk.ask(200) for _ in range(5)]
        await asyncio.sleep(0.05)
        desk.release(tickets[0])
        assert sizes(*tickets) == [0, 200, 200, 0, 0]
        monkeypatch.setattr(module, "thread_time", lambda: 0)
        await tickets[-1].asking
        assert sizes(*tickets) == [0, 200, 200, 200, 200]

    asyncio.run(scenario(Desk()))


def test_requests_that_only_wait_for_the_device_are_not_among_the_few(monkeypatch):
    monkeypatch.setattr(module, "_FEW", 2)

    async def scenario(desk):
        tickets = [await desk.ask(200) for _ in range(5)]
        desk.admission.note_little_to_move(tickets[0])
        assert sizes(*tickets) == [200, 200, 200, 0, 0]
        desk.release(tickets[0])
        assert sizes(*tickets) == [0, 200, 200, 0, 0]
        for each in tickets[3:]:
            each.asking.cancel()
        await asyncio.sleep(0.001)
        desk.admission.note_little_to_move(frame := Ticket())
        assert sizes(await desk.ask(200, frame)) == [200]

    asyncio.run(scenario(Desk()))


def test_random_traffic_stays_in_the_budget_and_all_gets_through():
    random, admission, peaks = np.random.default_rng(0), Desk(max_queue=999).admission, []

    async def request(size, delay, stay):
        for _ in range(delay):
            await asyncio.sleep(0)
        await admission.hold(ticket := Ticket(), size)
        peaks.append(admission.usage()["bytes"])
        for _ in range(stay):
            await asyncio.sleep(0)
        admission.release(ticket)

    async def scenario():
        draws = zip(
            np.exp(random.uniform(2, 10, 400)).astype(int), *random.integers(0, [[200], [40]], (2, 400)), strict=True
        )
        await asyncio.gather(*(request(*draw) for draw in draws))

    asyncio.run(scenario())
    assert (len(peaks), 24_000 < max(peaks) <= 25_600, admission.usage()["bytes"]) == (400, True, 0)


@pytest.mark.parametrize(("size", "settings", "admitted"), [(4000, {}, 4), (200, {"max_jobs": 4}, 3)])
def test_one_of_several_keys_leaves_room_for_another(size, settings, admitted):
    async def scenario(desk):
        flood = [await desk.ask(size, owner=b"a") for _ in range(8)]
        other = await desk.ask(size, owner=b"b")
        assert (sum(sizes(*flood)), other.size) == (admitted * size, size)
        for each in flood:
            each.asking.cancel()

    asyncio.run(scenario(Desk([b"a", b"b"], **settings)))


def test_compiling_is_shared_among_keys_and_bounded_for_each():
    async def scenario(host, gate, order):
        def compiling(owner):
            return asyncio.create_task(host.compile(owner, lambda: (order.append(owner), gate.wait(), sleep(0.01))))

        tasks = [compiling(b"a")]
        while not order:
            await asyncio.sleep(0.001)
        tasks += [compiling(owner) for owner in (*[b"a"] * 7, b"b")]
        await asyncio.sleep(0)
        gate.set()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert [place for place, each in enumerate(outcomes) if isinstance(each, ServiceError)] == [7]
        assert order.index(b"b") == 1

    asyncio.run(scenario(HostWork(6), threading.Event(), []))


def order_at_the_device(monkeypatch, *rounds):
    """A capital letter is a large job, three times as long. The keys are a and b."""
    clock, order, queue = [0], [], FairQueue("test")
    monkeypatch.setattr(queue_module, "perf_counter", lambda: clock[0])

    def work(letter):
        order.append(letter)
        clock[0] += 3 if letter.isupper() else 1

    async def scenario(letters):
        jobs, loop = [], asyncio.get_running_loop()

        async def submit_all():
            jobs.extend(queue.submit(partial(work, each), each.islower(), each.lower().encode()) for each in letters)

        await queue.submit(lambda: asyncio.run_coroutine_threadsafe(submit_all(), loop).result(), True)
        await asyncio.gather(*jobs)

    for letters in rounds:
        order.clear()
        asyncio.run(scenario(letters))
    queue.close()
    return "".join(order)


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        pytest.param(["AAAaaaaaaaa"], "AaaaAaaaAaa", id="small and large jobs"),
        pytest.param(["AAAAbbbbbbb"], "AbbbAbbbAbA", id="keys"),
        pytest.param(["aaaaaaaa", "aaaabbbb"], "babababa", id="a key that was idle has saved nothing"),
    ],
)
def test_the_device_gives_equal_time(monkeypatch, rounds, expected):
    assert order_at_the_device(monkeypatch, *rounds) == expected


def test_idle_memory_makes_way_for_new():
    pool = Pool(bytearray, 2**30, 2**30)
    pool.ceiling = lambda: 2**22
    for size in range(2**20, 2**21, 2**17):
        pool.give_back(size, pool.take(size))
        assert size <= sum(pool.use()) <= 2**22
