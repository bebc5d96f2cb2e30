import pytest

from tests.immich.caches import OFFLINE, contents, fill
from tests.serving import running_server


@pytest.fixture(scope="session")
def immich_cache(tmp_path_factory):
    cache = fill(tmp_path_factory.mktemp("immich"))
    (folder := cache / "clip" / "damaged__one" / "visual").mkdir(parents=True)
    (folder / "model.onnx").write_bytes(b"cut short")
    before = contents(cache)
    yield cache
    assert contents(cache) == before


@pytest.fixture(scope="session")
def immich(immich_cache, cache_folder):
    flags = "--immich", immich_cache, "--api-key", "key", "--max-binary-bytes", "4MiB"
    with running_server(*flags, environment=OFFLINE) as server:
        yield server
