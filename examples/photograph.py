"""Sends a photograph through a live server, checks each result against a peer, and saves pictures of them.

    pip install '.[peers]'
    clserve serve &
    python examples/photograph.py [--url http://127.0.0.1:8000] [--output examples/output]

The photograph is NASA's public-domain portrait of Eileen Collins, which scikit-image ships.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw
from skimage import data, transform
from torchvision.ops import MultiScaleRoIAlign

from clserve.client import Client


def run(client: Client, primitive: str, inputs: dict[str, np.ndarray], params: dict, peer: np.ndarray) -> np.ndarray:
    """The first request of a kind runs a general kernel, so this repeats it until the tuned one has been built."""
    for _ in range(60):
        result = client.primitive(primitive, inputs, params)
        np.testing.assert_allclose(result["output"], peer, rtol=0, atol=1e-5)
        if (variant := result.kernels[0]["variant"]) != "general":
            break
        time.sleep(0.5)
    print(f"{primitive:18} {variant:10} {result.timing['kernel_ms']:7.3f} ms on {result.device}: equals its peer")
    return result["output"]


def sheet(tiles: np.ndarray, columns: int) -> Image.Image:
    """Tiles of [count, height, width, 3] in a grid, with white gutters."""
    tiles = np.pad(tiles, ((0, 0), (2, 2), (2, 2), (0, 0)), constant_values=255)
    return Image.fromarray(np.vstack([np.hstack(row) for row in tiles.reshape(-1, columns, *tiles.shape[1:])]))


def crop(client: Client, photograph: np.ndarray) -> Image.Image:
    index, peer = "20:300, 360:90:-1, ::-1", torch.from_numpy(photograph)[20:300, 91:361].flip(1, 2).numpy()
    return Image.fromarray(run(client, "strided_slice", {"data": photograph}, {"index": index}, peer))


def reorg(client: Client, photograph: np.ndarray) -> Image.Image:
    planar = photograph.transpose(2, 0, 1)[None]
    peer = torch.nn.functional.pixel_unshuffle(torch.from_numpy(planar), 2).numpy()
    output = run(client, "reorg_yolo", {"data": planar}, {"mode": "pixel_unshuffle"}, peer)
    return sheet(output.reshape(3, 4, 256, 256).transpose(1, 2, 3, 0), 2)


def one_hot(client: Client, photograph: np.ndarray) -> Image.Image:
    """One bit for each of red, green and blue makes eight colours; each gets a mask, tinted by its number."""
    colours = (photograph[::2, ::2] >> 7) @ np.array([4, 2, 1])
    peer = torch.nn.functional.one_hot(torch.from_numpy(colours), 8).permute(2, 0, 1).numpy()
    masks = run(client, "one_hot", {"indices": colours}, {"depth": 8, "axis": 0, "dtype": "uint8"}, peer)
    tints = colormaps["Set2"](np.arange(8), bytes=True)[:, None, None, :3]
    return sheet(masks[..., None] * tints, 4)


def pooled(client: Client, photograph: np.ndarray) -> Image.Image:
    """The image at strides 1 to 8 stands in for a network's features. Larger boxes come from coarser levels."""
    levels = transform.pyramid_gaussian(photograph, max_layer=3, channel_axis=-1)
    maps = {f"p{number}": level.transpose(2, 0, 1)[None].astype(np.float32) for number, level in enumerate(levels)}
    boxes = np.array([[192, 90, 216, 114], [196, 120, 246, 170], [126, 344, 210, 428], [130, 20, 320, 210]], np.float32)
    features = {name: torch.from_numpy(array) for name, array in maps.items()}
    peer = MultiScaleRoIAlign(list(maps), 28, 2)(features, [torch.from_numpy(boxes)], [(512, 512)]).numpy()
    output = run(
        client, "pyramid_roi_align", {"boxes": boxes, **maps}, {"convention": "torchvision", "pool_size": 28}, peer
    )

    picture = Image.new("RGB", (512 + 128, 512))
    picture.paste(Image.fromarray(photograph))
    for box in boxes:
        ImageDraw.Draw(picture).rectangle(box.tolist(), outline="lime", width=2)
    tiles = (output.transpose(0, 2, 3, 1) * 255).round().astype(np.uint8)
    picture.paste(sheet(tiles, 1).resize((128, 512), Image.Resampling.NEAREST), (512, 0))
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with Client(options.url) as client:
        for step in (crop, reorg, one_hot, pooled):
            step(client, data.astronaut()).save(options.output / f"{step.__name__}.png")
    print(f"The pictures are in {options.output}.")


if __name__ == "__main__":
    main()
