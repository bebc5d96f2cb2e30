"""Finds faces and their five keypoints with YuNet or SCRFD, from the ONNX file alone.

    pip install . scikit-image
    python examples/face_keypoints.py yunet_n_dynamic.onnx [PHOTOGRAPH ...]

YuNet's file is in github.com/ShiqiYu/libfacedetection.train. By default the photograph is one that scikit-image ships.
"""

import argparse
from pathlib import Path

from clserve import Client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photographs", nargs="*", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    options = parser.parse_args()
    if not options.photographs:
        from skimage import data_dir

        options.photographs = [Path(data_dir, "astronaut.png")]
    options.output.mkdir(parents=True, exist_ok=True)

    with Client.local(models=options.model) as client:
        for path in options.photographs:
            faces = client.predict(options.model.stem, path)
            for face in faces.predictions:
                box, eyes = [round(each, 1) for each in face["box"]], face["keypoints"][:2]
                print(
                    f"{path.name}: {face['score']:.3f} at {box}, eyes at {[(round(x), round(y)) for x, y, _ in eyes]}"
                )
            faces.draw().save(options.output / f"keypoints-{path.stem}.png")
    print(f"The pictures are in {options.output}.")


if __name__ == "__main__":
    main()
