"""The client, for asyncio.

Calls run on threads of their own. A blocking socket moves a tensor with no copy and without the GIL, which an event
loop's transport cannot, and a call in process needs a thread anyway.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .connections import MAX_IDLE
from .predictions import ImageLike, Predictions
from .synchronous import Client

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def _awaited(
    method: Callable[Concatenate[Client, Arguments], Value],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Value]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        if self._process != os.getpid():
            # A fork leaves the threads behind.
            self._adopt(self._client)
        work = partial(method, self._client, *arguments, **keywords)
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    return call


def _opening(
    open_client: Callable[Arguments, Client],
) -> Callable[Concatenate["AsyncClient", Arguments], None]:
    def initialise(self: "AsyncClient", /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        self._adopt(open_client(*arguments, **keywords))

    return initialise


class AsyncClient:
    """Takes what `Client` takes, and its calls are awaited. Up to 64 are under way at once, and others wait."""

    __init__ = _opening(Client)

    @classmethod
    def local(cls, device: int | str | Sequence[int | str] | None = None, **settings: Any) -> Self:
        client = cls.__new__(cls)
        client._adopt(Client.local(device, **settings))
        return client

    def _adopt(self, client: Client) -> None:
        self._client, self._process = client, os.getpid()
        self._threads = ThreadPoolExecutor(MAX_IDLE, "clserve-client")

    primitive = _awaited(Client.primitive)
    pipeline = _awaited(Client.pipeline)
    model = _awaited(Client.model)
    predict = _awaited(Client.predict)
    put = _awaited(Client.put)
    get = _awaited(Client.get)
    delete = _awaited(Client.delete)
    tensors = _awaited(Client.tensors)
    primitives = _awaited(Client.primitives)
    pipelines = _awaited(Client.pipelines)
    models = _awaited(Client.models)
    describe_model = _awaited(Client.describe_model)
    health = _awaited(Client.health)

    async def predict_many(
        self, name: str, images: Iterable[ImageLike], params: Mapping[str, Any] | None = None
    ) -> AsyncIterator[Predictions]:
        """For `async for`. The images are taken from their iterable on another thread."""
        results = self._client.predict_many(name, images, params)
        # One thread, so that the end waits for a result that is under way.
        thread = ThreadPoolExecutor(1, "clserve-client")
        try:
            while found := await asyncio.wrap_future(thread.submit(next, results, None)):
                yield found
        finally:
            thread.submit(results.close)
            thread.shutdown(wait=False)

    async def close(self) -> None:
        """Calls under way finish first."""
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
