"""The socket that Frigate's detectors share."""

import asyncio
from contextlib import aclosing, closing

import zmq

from clserve.api.frigate.router import Router


def test_a_message_of_very_many_frames_is_not_kept_and_lets_other_tasks_run():
    async def received():
        with (
            closing(Router("tcp://127.0.0.1:0", 2**10, lambda peer: None)) as router,
            zmq.Context() as context,
            context.socket(zmq.DEALER) as sender,
        ):
            sender.connect(router.endpoint)
            async with aclosing(router.messages()) as messages:
                sender.send_multipart([b"", b"first"])
                sender.send_multipart([b"", *[b"surplus"] * 50_000])
                sender.send_multipart([b"", b"next", b"message"])
                await anext(messages)
                # Otherwise the turns spent in waiting for it would count.
                assert await router._socket.poll(60_000)
                reading, turns = asyncio.ensure_future(anext(messages)), 0
                while not reading.done():
                    await asyncio.sleep(0)
                    turns += 1
                return len(reading.result().frames), turns, list(map(bytes, (await anext(messages)).frames))

    kept, turns, following = asyncio.run(received())
    assert 2 < kept < 10
    assert turns >= 50
    assert following == [b"next", b"message"]
