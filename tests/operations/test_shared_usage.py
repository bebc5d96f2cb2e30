"""Two processes' admissions, which see each other only through shared memory."""

import asyncio

import pytest

from clserve import ServiceError
from clserve.api.admission import Admission, Ticket
from clserve.api.shared_usage import SharedUsage
from clserve.settings import Settings

MEBIBYTE = 2**20


def pair(owners=(), **settings):
    first, second = (Admission(Settings(**{"max_wait": 0.05, **settings}), owners) for _ in range(2))
    first.shared = SharedUsage()
    second.shared = SharedUsage(1, first.shared.descriptor)
    return first, second


async def held(admission, size, owner=b""):
    ticket = Ticket()
    ticket.owner, ticket.has_little_to_move = owner, True
    await admission.hold(ticket, size)
    return ticket


@pytest.mark.parametrize(("size", "count"), [(100 * MEBIBYTE, 2), (MEBIBYTE, 256)])
def test_the_budget_is_for_both(size, count):
    async def fill():
        first, second = pair(memory_budget=256 * MEBIBYTE, max_jobs=999)
        tickets = [await held(first, size) for _ in range(count)]
        with pytest.raises(ServiceError, match="memory budget"):
            await held(second, size)
        waiting = asyncio.ensure_future(held(second, size))
        await asyncio.sleep(0)
        first.release(tickets[0])
        await waiting
        assert first.usage()["bytes"] == second.usage()["bytes"] == size * count

    asyncio.run(fill())


def test_a_key_cannot_take_what_is_kept_for_others_through_another_process():
    async def fill():
        first, second = pair([b"a", b"b"], max_jobs=4)
        for _ in range(3):
            await held(first, MEBIBYTE, b"a")
        with pytest.raises(ServiceError, match="--max-jobs"):
            await held(second, MEBIBYTE, b"a")
        await held(second, MEBIBYTE, b"b")

    asyncio.run(fill())


def test_a_huge_request_is_not_starved_by_another_process():
    async def compete():
        first, second = pair(memory_budget=256 * MEBIBYTE, max_wait=10)

        async def keep_busy():
            while True:
                ticket = await held(first, 10 * MEBIBYTE)
                asyncio.get_running_loop().call_later(0.05, first.release, ticket)
                await asyncio.sleep(0.005)

        busy = asyncio.ensure_future(keep_busy())
        await asyncio.sleep(0.01)
        await asyncio.wait_for(held(second, 300 * MEBIBYTE), 5)
        busy.cancel()
        assert first.usage()["bytes"] == 300 * MEBIBYTE

    asyncio.run(compete())
