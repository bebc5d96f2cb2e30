"""Runs a detector on a folder of photographs with Ray Data, and writes a row for each to Parquet.

    pip install '.[ray]'
    python examples/ray_folder.py MODEL.onnx FOLDER OUTPUT [--actors 4] [--gpus 1]

It joins the cluster that RAY_ADDRESS names, or starts Ray on this machine. Every machine must see the three paths.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray

from clserve import Client, ServiceError

PREDICTION = pa.struct(
    {"label": pa.string(), "class": pa.int32(), "score": pa.float32(), "box": pa.list_(pa.float32())}
)
# Stated, because a batch in which nothing was found would get other types.
SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "predictions": pa.list_(PREDICTION),
        "error": pa.string(),
    }
)
SUFFIXES = ["jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff", "heic", "avif"]


class Predictor:
    """Ray makes one in each actor, and again if that actor dies."""

    def __init__(self, model: Path, threads: int) -> None:
        self.client, self.name = Client.local(models=model), model.stem
        # Calls that are made together overlap their decoding, and are batched on the device.
        self.threads = ThreadPoolExecutor(threads)

    def row(self, path: str, content: bytes) -> dict[str, Any]:
        try:
            found = self.client.predict(self.name, content)
        except ServiceError as error:
            # Any other fault is the model's or the device's, and would spoil every row.
            if error.field not in ("image", "inputs.image"):
                raise
            return {"path": path, "error": error.message}
        return {"path": path, **found.image, "predictions": found.predictions}

    def __call__(self, batch: pa.Table) -> pa.Table:
        rows = self.threads.map(self.row, batch["path"].to_pylist(), batch["bytes"].to_pylist())
        return pa.Table.from_pylist(list(rows), SCHEMA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", help="a path, or a URL such as s3://bucket/photos")
    parser.add_argument("output", help="a folder that does not exist yet")
    parser.add_argument("--actors", type=int, default=1, help="one for each GPU, or for each machine without one")
    parser.add_argument("--gpus", type=float, default=0, help="for each actor")
    parser.add_argument("--cpus", type=int, default=1, help="for each actor, to decode on")
    options = parser.parse_args()
    # Ray's workers have working folders of their own.
    folder, output = (
        each if "://" in each else str(Path(each).absolute()) for each in (options.folder, options.output)
    )

    # The files travel as they are stored. Their pixels would be ten times as large.
    files = ray.data.read_binary_files(folder, include_paths=True, file_extensions=SUFFIXES)
    rows = files.map_batches(
        Predictor,
        fn_constructor_args=(options.model.absolute(), 2 * options.cpus),
        batch_format="pyarrow",
        batch_size=64,
        compute=ray.data.ActorPoolStrategy(size=options.actors),
        num_cpus=options.cpus,
        num_gpus=options.gpus,
    )
    rows.write_parquet(output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
