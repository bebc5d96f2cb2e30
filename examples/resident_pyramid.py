"""Uploads a ResNet's feature maps of a photograph once, and pools several sets of boxes from them.

    pip install '.[peers]'
    clserve serve &
    python examples/resident_pyramid.py [--url http://127.0.0.1:8000 | --local]

The weights, timm/resnet18.a1_in1k, come from Hugging Face. The photograph is NASA's public-domain portrait of Eileen
Collins, which scikit-image ships.
"""

import argparse
from time import perf_counter

import numpy as np
import timm
import torch
from skimage import data
from torchvision.ops import MultiScaleRoIAlign
from torchvision.transforms.functional import normalize, to_tensor

from clserve.client import Client


def feature_maps(photograph: np.ndarray) -> dict[str, torch.Tensor]:
    """The four stages, of strides 4 to 32, cut to the channels that the narrowest has."""
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(1, 2, 3, 4))
    image = normalize(to_tensor(photograph), network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    with torch.inference_mode():
        stages = network.eval()(image[None])
    return {f"p{number}": stage[:, : stages[0].shape[1]] for number, stage in enumerate(stages, 2)}


def proposals(count: int, side: int) -> np.ndarray:
    random = np.random.default_rng(count)
    sizes = np.exp(random.uniform(np.log(16), np.log(side), (count, 2)))
    corners = random.uniform(0, 1, (count, 2)) * (side - sizes)
    return np.hstack([corners, corners + sizes]).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--local", action="store_true", help="run in this process, with no server")
    options = parser.parse_args()
    photograph = data.astronaut()
    maps = feature_maps(photograph)

    with Client.local() if options.local else Client(options.url) as client:
        pyramid = {name: client.put(f"astronaut {name}", features.numpy()) for name, features in maps.items()}
        print("Uploaded", ", ".join(f"{name} {list(handle.shape)}" for name, handle in pyramid.items()))
        for title, boxes, pool_size in (
            (
                "her face, badge and whole figure",
                np.float32([[179, 82, 274, 177], [126, 344, 210, 428], [20, 15, 365, 511]]),
                14,
            ),
            ("100 proposals", proposals(100, 512), 7),
            ("1000 proposals", proposals(1000, 512), 7),
        ):
            started = perf_counter()
            params = {"convention": "torchvision", "pool_size": pool_size}
            result = client.primitive("pyramid_roi_align", {"boxes": boxes, **pyramid}, params)
            ms = (perf_counter() - started) * 1e3
            expected = MultiScaleRoIAlign(list(maps), pool_size, 2)(
                maps, [torch.from_numpy(boxes)], [photograph.shape[:2]]
            )
            np.testing.assert_allclose(result["output"], expected, rtol=1e-4, atol=1e-4)
            difference = np.abs(result["output"] - expected.numpy()).max()
            print(f"{title}: {list(result['output'].shape)} in {ms:.1f} ms, within {difference:.0e} of torchvision")
        for handle in pyramid.values():
            client.delete(handle)


if __name__ == "__main__":
    main()
