"""Detectors as their users export them: with suppression inside, a fixed batch, further inputs or a second head.

    python -m benchmarks.peers.detectors FOLDER [NAME ...]

All are untrained, and conditioned so that `scenes` give no boxes, a few and many. The libraries of YOLO-NAS and of
PaddleDetection need old packages, so each gets an environment under FOLDER, where a script in isolated/ runs. That is
given the file to write, an archive of pictures, and a variant. Beside the file, it writes as JSON what the library
itself finds in each scene: rows of a class, a score and corners.
"""

import copy
import os
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from filelock import FileLock
from PIL import Image
from skimage import data

from benchmarks.peers.networks import export_command, export_yolo, exported, letterboxed, photographs, yolo

SIDE, GREY = 128, 114


def scenes():
    """Photographs that fade into the grey of a letterbox, and so have ever less to find.

    Their sides are odd multiples of the input's, so a stretch only picks pixels. An untrained network would make much
    of the one level by which two libraries' roundings may differ.
    """
    found = {}
    for name, size in {"astronaut": (384, 640), "coffee": (640, 384), "chelsea": (128, 128)}.items():
        pixels = np.asarray(Image.fromarray(getattr(data, name)()).resize(size), np.float32)
        for contrast in (0.1, 0.3, 0.4, 0.5, 0.75, 1, 1.5):
            found[f"{name}-{contrast}"] = np.uint8(np.clip(GREY + contrast * (pixels - GREY), 0, 255))
    return found


class Environment(NamedTuple):
    script: str
    packages: str
    # These name releases that no longer install, and much that an export does not use.
    without_dependencies: str
    shares_pytorch: bool = False

    def python(self, folder):
        home = folder / "environments" / self.script
        home.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(home.with_suffix(".lock")):
            if not (finished := home / "finished").exists():
                subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
                install = [home / "bin/python", "-m", "pip", "install", "--quiet"]
                subprocess.run([*install, *self.packages.split()], check=True)
                subprocess.run([*install, "--no-deps", *self.without_dependencies.split()], check=True)
                if self.shares_pytorch:
                    own = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
                    (own / "pytorch.pth").write_text(str(Path(torch.__file__).parents[1]))
                finished.touch()
        return home / "bin/python"

    def export(self, variant, path):
        script = Path(__file__).with_name("isolated") / f"{self.script}.py"
        with tempfile.TemporaryDirectory() as scratch:
            # A network that is used to faint pictures finds much in a vivid one.
            settling = GREY / 255 + 0.4 * (letterboxed(SIDE)[:32].numpy() - GREY / 255)
            np.savez(pictures := Path(scratch, "pictures.npz"), settling=settling, **scenes())
            # A failed export must not leave a file that passes for a finished one.
            (written := Path(scratch, "written")).mkdir()
            command = [self.python(path.parents[1]), script, written / path.name, pictures, variant]
            subprocess.run(command, check=True, env=os.environ | {"SUPER_GRADIENTS_LOG_DIR": scratch})
            for each in written.iterdir():
                path.with_name(each.name).write_bytes(each.read_bytes())


SUPER_GRADIENTS = Environment(
    "yolo_nas",
    "numpy<2 onnx==1.15.0 onnxruntime==1.17.3 onnxsim==0.4.36 scipy<1.14 hydra-core boto3 deprecated tensorboard "
    "protobuf<5 setuptools<80 einops treelib==1.6.1 stringcase rapidfuzz json-tricks termcolor jsonschema psutil "
    "opencv-python-headless<4.11 albumentations==1.3.1 pip-tools imagesize pandas<2.3 seaborn platformdirs",
    "super-gradients==3.7.1 torchmetrics==0.8.0 pyDeprecate==0.3.2 onnx-graphsurgeon==0.5.2 data-gradients==0.3.2",
    shares_pytorch=True,
)
PADDLE = Environment(
    "paddle_detection",
    "paddlepaddle==2.6.2 paddle2onnx==1.3.1 numpy<2 pyyaml opencv-python-headless<4.11 scipy pycocotools tqdm shapely "
    "setuptools<80 onnx==1.16.2 requests terminaltables typeguard six matplotlib scikit-learn pandas<2.3",
    "paddledet==2.6.0",
)


class TwoHeads(torch.nn.Module):
    """As in YOLOv9's own repository, the auxiliary head comes first, and has a branch of its own."""

    def __init__(self, main):
        super().__init__()
        for module in main.modules():
            module.export, module.format = True, "onnx"
        self.main, self.auxiliary = main, copy.deepcopy(main)

    def forward(self, images):
        return self.auxiliary(images.flip(1)), self.main(images)


def _with_auxiliary_head(path):
    main = yolo("yolov9t", SIDE).model.fuse(verbose=False)
    images = photographs(SIDE)[:1]
    torch.onnx.export(TwoHeads(main), (images,), path, input_names=["images"], output_names=["output0"], dynamo=False)
    onnx.helper.set_model_props(model := onnx.load(path), {"stride": "32", "names": str(main.names)})
    onnx.save(model, path)


# The architecture, and the settings of Ultralytics' own export.
ULTRALYTICS = {
    **{f"{name}-nms": (name, {"nms": True}) for name in ("yolo11n", "yolo11n-seg", "yolo11n-pose", "yolo11n-obb")},
    "yolo11n-nms-dynamic": ("yolo11n", {"nms": True, "dynamic": True}),
    "yolo11n-nms-batch": ("yolo11n", {"nms": True, "batch": 2}),
    "yolo11n-batch": ("yolo11n", {"batch": 4}),
    "yolo11n-seg-batch": ("yolo11n-seg", {"batch": 4}),
    "yolo11n-dynamic": ("yolo11n", {"dynamic": True}),
    "yolo11n-half": ("yolo11n", {"half": True}),
}
ISOLATED = {
    **{f"yolo-nas-{form}": partial(SUPER_GRADIENTS.export, form) for form in ("flat", "batch")},
    **{f"paddle-{name}": partial(PADDLE.export, name) for name in ("ppyoloe", "picodet", "ppyolo")},
}
EXPORTS = {
    **{name: partial(export_yolo, own, side=SIDE, **settings) for name, (own, settings) in ULTRALYTICS.items()},
    "yolov9t-auxiliary": _with_auxiliary_head,
    **ISOLATED,
}


# For benchmarks.
_FULL_SIZE = {
    "yolo11n-640": partial(export_yolo, "yolo11n"),
    "yolo11n-nms-640": partial(export_yolo, "yolo11n", nms=True, iou=0.45),
}


def file_of(name, folder):
    return exported(name, folder, (EXPORTS | _FULL_SIZE)[name])


if __name__ == "__main__":
    export_command(__doc__, EXPORTS, lambda name, folder, trained: file_of(name, folder))
