import json
import os
from pathlib import Path

import numpy as np
import pytest
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, shared_memory

from benchmarks import scenes
from clserve.wire.messages import LENGTH_HEADER
from tests.oip.clients import assert_same_bits, inputs_of
from tests.serving import wait_until

ARRAY = np.arange(2**19, dtype=np.float32)


@pytest.fixture
def shared(open_server, open_triton):
    """The path of an object of 8 MiB, whose key is its name."""
    path = Path("/dev/shm", f"{open_server.prefix}object")
    path.write_bytes(bytes(2**23))
    yield path
    open_triton.unregister_system_shared_memory()
    for each in path.parent.glob(f"*{open_server.prefix}*"):
        each.unlink()


def reverse(triton, source, target=None):
    inputs = [InferInput("data", [ARRAY.size], "FP32").set_shared_memory(*source)]
    outputs = [InferRequestedOutput("output")]
    if target:
        outputs[0].set_shared_memory(*target)
    return triton.infer("strided_slice", inputs, outputs=outputs, parameters={"index": "::-1"})


def test_it_is_off_by_default(triton):
    for call in (
        lambda: triton.register_system_shared_memory("r", "/key", 8),
        triton.get_system_shared_memory_status,
        lambda: reverse(triton, ("r", ARRAY.nbytes)),
    ):
        with pytest.raises(InferenceServerException, match=r"\[403\].*--shared-memory"):
            call()


def test_with_tritons_own_helpers_and_both_offsets_unaligned(open_server, open_triton):
    key = f"/{open_server.prefix}own"
    handle = shared_memory.create_shared_memory_region("r", key, 2 * ARRAY.nbytes + 15)
    try:
        shared_memory.set_shared_memory_region(handle, [ARRAY], 8)
        open_triton.register_system_shared_memory("r", key, 2 * ARRAY.nbytes + 12, 3)
        status = [{"name": "r", "key": key, "offset": 3, "byte_size": 2 * ARRAY.nbytes + 12}]
        assert (
            open_triton.get_system_shared_memory_status() == open_triton.get_system_shared_memory_status("r") == status
        )
        assert_same_bits(reverse(open_triton, ("r", ARRAY.nbytes, 5)).as_numpy("output"), ARRAY[::-1])
        output = reverse(open_triton, ("r", ARRAY.nbytes, 5), ("r", ARRAY.nbytes, ARRAY.nbytes + 12)).get_output(
            "output"
        )
        assert (output["shape"], "data" in output) == ([ARRAY.size], False)
        written = shared_memory.get_contents_as_numpy(handle, np.float32, output["shape"], ARRAY.nbytes + 15).copy()
        assert_same_bits(written, ARRAY[::-1])
        open_triton.unregister_system_shared_memory("r")
        assert open_triton.get_system_shared_memory_status() == []
    finally:
        shared_memory.destroy_shared_memory_region(handle)


def test_an_output_whose_length_depends_on_the_data_needs_room_for_what_is_found(open_triton, shared, client):
    name, inputs, _ = scenes.yolo()
    expected = client.pipeline(name, inputs)["boxes"]
    open_triton.register_system_shared_memory("r", shared.name, 2**23)

    def into(size):
        outputs = [InferRequestedOutput("scores"), InferRequestedOutput("boxes")]
        outputs[0].set_shared_memory("r", 4096, 4096)
        outputs[1].set_shared_memory("r", size)
        return open_triton.infer(name, inputs_of(inputs), outputs=outputs)

    with pytest.raises(InferenceServerException, match=f"takes {expected.nbytes} bytes"):
        into(expected.nbytes - 1)
    assert shared.read_bytes() == bytes(2**23)
    assert into(expected.nbytes).get_output("boxes")["shape"] == list(expected.shape)
    assert shared.read_bytes()[: expected.nbytes] == expected.tobytes()


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        (("r", ARRAY.nbytes, ARRAY.nbytes + 1), None, "ends at byte"),
        (("r", ARRAY.nbytes, 2**63 - 1), None, "ends at byte"),
        (("r", ARRAY.nbytes, 2**64 - 8), None, "less than"),
        (("r", ARRAY.nbytes, -4), None, "greater than"),
        (("r", ARRAY.nbytes, 0.5), None, "integer"),
        (("r", ARRAY.nbytes - 4), None, "takes"),
        (("other", ARRAY.nbytes), None, "No shared-memory region"),
        (("r", ARRAY.nbytes), ("r", ARRAY.nbytes - 1), "takes"),
        (("r", ARRAY.nbytes), ("r", ARRAY.nbytes, ARRAY.nbytes + 1), "ends at byte"),
    ],
)
def test_places_outside_the_region(open_triton, shared, source, target, words):
    open_triton.register_system_shared_memory("r", shared.name, 2 * ARRAY.nbytes, 64)
    with pytest.raises(InferenceServerException, match=words):
        reverse(open_triton, source, target)


def test_what_cannot_be_registered(open_server, open_triton, shared):
    prefix, secret = open_server.prefix, shared.with_name(f"secret{open_server.prefix}")
    secret.write_bytes(bytes(8))
    shared.with_name(f"{prefix}soft").symlink_to(secret)
    shared.with_name(f"{prefix}hard").hardlink_to(secret)
    os.mkfifo(shared.with_name(f"{prefix}pipe"))
    for key, size, offset, words in (
        (f"//{secret.name}", 8, 0, "does not allow"),
        (f"/{prefix}/../{secret.name}", 8, 0, "no slash"),
        (f"{prefix}\0", 8, 0, "printable"),
        (f"{prefix}soft", 8, 0, "cannot be opened"),
        (f"{prefix}hard", 8, 0, "one name"),
        (f"{prefix}pipe", 0, 0, "plain"),
        (f"{prefix}absent", 8, 0, "No such file"),
        (shared.name, 2**23, 1, "has 8388608"),
        (shared.name, 8, -8, "greater than"),
    ):
        with pytest.raises(InferenceServerException, match=words) as refusal:
            open_triton.register_system_shared_memory("r", key, size, offset)
        assert "/dev/shm" not in refusal.value.message()
    for name in "abcd":
        open_triton.register_system_shared_memory(name, shared.name, 8)
    for name, words in (("a", "already"), ("e", "4 regions, the limit")):
        with pytest.raises(InferenceServerException, match=words):
            open_triton.register_system_shared_memory(name, shared.name, 8)


def test_an_object_that_has_shrunk_harms_nobody_and_is_not_grown(open_triton, shared):
    open_triton.register_system_shared_memory("r", shared.name, 2**23)
    os.truncate(shared, ARRAY.nbytes + 100)
    for source, target in ((200, None), (0, ("r", ARRAY.nbytes, 200))):
        with pytest.raises(InferenceServerException, match="has shrunk"):
            reverse(open_triton, ("r", ARRAY.nbytes, source), target)
    assert (shared.stat().st_size, open_triton.is_server_live()) == (ARRAY.nbytes + 100, True)


def test_a_region_unregistered_in_mid_request_lasts_until_the_request_ends(open_server, open_triton, shared):
    def is_open():
        return shared in [each.resolve() for each in Path(f"/proc/{open_server.process.pid}/fd").iterdir()]

    def staged():
        return open_server.http.get("/health").json()["memory"]["pools"]["host"]["used_bytes"]

    open_triton.register_system_shared_memory("r", shared.name, 2**23)
    tensor = {
        "name": "data",
        "datatype": "FP32",
        "shape": [ARRAY.size],
        "parameters": {"binary_data_size": ARRAY.nbytes},
    }
    output = {"name": "output", "parameters": {"shared_memory_region": "r", "shared_memory_byte_size": ARRAY.nbytes}}
    text = json.dumps({"inputs": [tensor], "outputs": [output], "parameters": {"index": "::-1"}})
    head = f"POST /v2/models/strided_slice/infer HTTP/1.1\r\nHost: localhost\r\n{LENGTH_HEADER}: {len(text)}\r\n"
    with open_server.connect() as connection:
        connection.sendall(f"{head}Content-Length: {len(text) + ARRAY.nbytes}\r\n\r\n{text}".encode())
        wait_until(lambda: staged() >= ARRAY.nbytes)
        open_triton.unregister_system_shared_memory()
        assert is_open()
        connection.sendall(ARRAY.tobytes())
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert shared.read_bytes()[: ARRAY.nbytes] == ARRAY[::-1].tobytes()
    wait_until(lambda: not is_open(), 10)
