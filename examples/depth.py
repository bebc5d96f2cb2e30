"""Estimates depth with an ONNX export of Depth Anything or DPT, which has its configuration files beside it.

python examples/depth.py MODEL.onnx PHOTOGRAPH
"""

import sys
from pathlib import Path

from clserve import Client


def main() -> None:
    model, photograph = map(Path, sys.argv[1:])
    with Client.local(models=model) as client:
        found = client.predict(model.stem, photograph)
    low, high = found.range
    depth = low + found.picture / 65535 * (high - low)
    print(f"From {low:.3g} to {high:.3g}, and {depth[depth.shape[0] // 2, depth.shape[1] // 2]:.3g} in the middle")
    found.draw().save("depth.png")


if __name__ == "__main__":
    main()
