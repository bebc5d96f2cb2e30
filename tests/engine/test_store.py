from contextlib import closing

import pytest

from clserve.engine import store as module
from clserve.engine.store import Resident, TensorStore
from clserve.errors import ServiceError
from clserve.tensor import TensorSpec

TEN_BYTES = Resident(TensorSpec("uint8", (10,)), None)


@pytest.fixture
def store():
    with closing(TensorStore(max_bytes=25, max_tensors=9)) as store:
        yield store


def test_use_renews_the_time_to_live_and_listing_does_not(store, monkeypatch):
    now = 0
    monkeypatch.setattr(module, "monotonic", lambda: now)
    store.put({"used": TEN_BYTES, "idle": TEN_BYTES}, ttl=10)
    now = 9
    store.use("used")
    assert [each["expires_in"] for each in store.listing()] == [10, 1]
    now = 18
    with pytest.raises(ServiceError, match="expired"):
        store.use("idle")
    store.put({"new": TEN_BYTES}, ttl=10)
    assert [each["ref"] for each in store.listing()] == ["used", "new"]


def test_several_outputs_are_stored_together_or_not_at_all(store):
    store.put({"a": TEN_BYTES}, ttl=100)
    with pytest.raises(ServiceError, match="30 bytes"):
        store.put({"a": TEN_BYTES._replace(block="new"), "b": TEN_BYTES, "c": TEN_BYTES}, ttl=100)
    assert (store.use("a"), store.usage()["bytes"]) == (TEN_BYTES, 10)
