"""The socket that Frigate's detectors share, against ZeroMQ's own."""

import asyncio
import socket
from contextlib import asynccontextmanager

import numpy as np
import pytest
import zmq
import zmq.asyncio

from clserve.api.frigate import router as router_module
from clserve.api.frigate.endpoint import listen
from clserve.api.frigate.router import Router
from clserve.settings import Settings

LARGEST = 2**23


@asynccontextmanager
async def routed(endpoint="tcp://127.0.0.1:0"):
    """Gives a way to connect, and a queue of the messages and of the reasons for which peers left."""
    events, context = asyncio.Queue(), zmq.asyncio.Context()
    listening = listen(Settings(zmq=endpoint), False).listening
    router = Router(listening, LARGEST, events.put_nowait, lambda peer, fault: events.put_nowait(str(fault)))
    router.start()

    def connect(kind, **options):
        sockets.append(own := context.socket(kind))
        for name, value in options.items():
            setattr(own, name, value)
        own.connect(router.endpoint)
        return own

    sockets = []
    try:
        async with asyncio.timeout(60):
            yield router, connect, events
    finally:
        context.destroy(linger=0)
        await router.stop()


@pytest.mark.parametrize("endpoint", ["tcp://127.0.0.1:0", "ipc://{}/zmq"])
@pytest.mark.parametrize(("kind", "options"), [(zmq.REQ, {}), (zmq.REQ, {"req_correlate": 1}), (zmq.DEALER, {})])
def test_parts_of_any_length_arrive_and_are_answered(tmp_path, endpoint, kind, options):
    async def scenario():
        async with routed(endpoint.format(tmp_path)) as (_, connect, events):
            sender = connect(kind, **options)
            for length in (1, 255, 256, 70_000, LARGEST):
                await sender.send_multipart(parts := [b"header", np.random.default_rng(length).bytes(length)])
                message = await events.get()
                assert list(map(bytes, message.frames)) == parts
                message.reply(parts[1][:480])
                assert await sender.recv_multipart() == [parts[1][:480]]
            sender.close()
            assert (await events.get(), message.is_abandoned()) == ("None", True)

    asyncio.run(scenario())


def test_heartbeats_are_answered():
    async def scenario():
        async with routed() as (_, connect, events):
            await connect(zmq.REQ, heartbeat_ivl=20, heartbeat_timeout=500).send(b"header")
            message = await events.get()
            await asyncio.sleep(1)
            assert not message.is_abandoned()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("parts", "cause"),
    [([b"surplus"] * 50_000, "over 4096 parts"), ([bytes(2**20)] * 9, "bytes"), ([bytes(LARGEST + 1)], "bytes")],
    ids=["many parts", "many long parts", "one long part"],
)
def test_a_message_has_a_bound(parts, cause):
    async def scenario():
        async with routed() as (router, connect, events):
            await connect(zmq.DEALER, reconnect_ivl=-1).send_multipart([b"", *parts])
            assert cause in await events.get()
            assert router._arriving_bytes == 0

    asyncio.run(scenario())


def test_all_unfinished_messages_together_have_a_bound(monkeypatch):
    monkeypatch.setattr(router_module, "_SPARE_BYTES", 0)
    start = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0") + b"\x02" + LARGEST.to_bytes(8)

    async def scenario():
        async with routed() as (router, connect, events):
            with socket.create_connection(("127.0.0.1", int(router.endpoint.rpartition(":")[2]))) as stalled:
                await asyncio.to_thread(stalled.sendall, start + bytes(LARGEST - 1))
                while router._arriving_bytes < LARGEST - 1:
                    await asyncio.sleep(0.01)
                await connect(zmq.REQ).send(bytes(2**20))
                left, message = sorted([await events.get(), await events.get()], key=len)
                assert (left, len(message.frames[0])) == ("None", 2**20)

    asyncio.run(scenario())
