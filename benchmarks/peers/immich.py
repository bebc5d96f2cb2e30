"""Networks of the sizes that Immich runs by default, from a seed: python -m benchmarks.peers.immich FOLDER [NAME...]"""

from io import BytesIO

import cv2
import numpy as np
import torch
from PIL import Image
from skimage.transform import estimate_transform
from torch import nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock
from torchvision.ops import nms

from benchmarks.peers.networks import export_command, exported, photographs, settled
from benchmarks.peers.recognisers import arcface, shortcut

# Each network's input, and its side.
INPUTS = {"scrfd": ("input", 640), "arcface": ("input", 112), "clip": ("image", 224)}
# In strides from a cell: the eyes, the nose and the corners of the mouth.
_POINTS = [-0.7, -0.6, 0.7, -0.6, 0, 0.1, -0.6, 0.9, 0.6, 0.9]
_TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


def _unit(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    """With the stages, the pyramid and the heads of SCRFD-10G."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(_unit(3, 28, 2), _unit(28, 28), _unit(28, 56), nn.MaxPool2d(2))
        self.stem.extend(BasicBlock(56, 56) for _ in range(3))
        self.stages = nn.ModuleList(
            nn.Sequential(BasicBlock(a, b, 2, shortcut(a, b)), *(BasicBlock(b, b) for _ in range(count - 1)))
            for a, b, count in ((56, 88, 4), (88, 88, 2), (88, 224, 3))
        )
        self.laterals = nn.ModuleList(nn.Conv2d(depth, 56, 1) for depth in (88, 88, 224))
        self.towers = nn.ModuleList(
            nn.Sequential(_unit(56, 56), _unit(56, 80), _unit(80, 80), _unit(80, 80)) for _ in range(3)
        )
        self.heads = nn.ModuleList(nn.ModuleList(self._head(*each) for _ in range(3)) for each in self._FORMS)

    # Of scores, boxes and points: each value's mean, and how far the image moves it.
    _FORMS = ([-2.0], 3), ([2.0] * 4, 0.3), (_POINTS, 0.1)

    @staticmethod
    def _head(means, gain):
        head = nn.Conv2d(80, 2 * len(means), 3, padding=1)
        head.weight.data *= gain
        head.bias.data = torch.tensor(means * 2)
        return head

    def forward(self, image):
        levels, features = [], self.stem(image)
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            levels.append(lateral(features := stage(features)))
        for level in (1, 0):
            levels[level] = levels[level] + functional.interpolate(levels[level + 1], scale_factor=2)
        levels = [tower(each) for tower, each in zip(self.towers, levels, strict=True)]
        rows = [
            head(each).permute(2, 3, 0, 1).reshape(-1, head.out_channels // 2)
            for heads in self.heads
            for head, each in zip(heads, levels, strict=True)
        ]
        return *(each.sigmoid() for each in rows[:3]), *rows[3:]


class _Tower(nn.Module):
    """CLIP's ViT-B/32."""

    def __init__(self):
        from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

        super().__init__()
        self.network = CLIPVisionModelWithProjection(CLIPVisionConfig())

    def forward(self, image):
        return functional.normalize(self.network(image).image_embeds)


def module_of(name):
    torch.manual_seed(0)
    network = {"scrfd": Detector, "arcface": arcface, "clip": _Tower}[name]()
    return settled(network, INPUTS[name][1], images=lambda side: photographs(side) * 2 - 1)


class Steps:
    """Immich's jobs in Pillow, OpenCV and PyTorch, in float16 on a GPU."""

    def __init__(self, device):
        self._form = {"device": device, "dtype": torch.float16 if device == "cuda" else torch.float32}
        self._networks = {name: module_of(name).to(**self._form) for name in INPUTS}
        cells = [np.indices((640 // stride,) * 2)[::-1].reshape(2, -1).T.repeat(2, 0) for stride in (8, 16, 32)]
        self._strides = np.concatenate([np.full((len(own), 1), 8 << level) for level, own in enumerate(cells)])
        self._centres = np.concatenate(cells) * self._strides

    @staticmethod
    def pixels(jpeg):
        return np.asarray(Image.open(BytesIO(jpeg)).convert("RGB"))

    @torch.inference_mode()
    def _run(self, name, pixels, mean, deviation):
        given = torch.from_numpy(np.array(pixels)).to(self._form["device"]).to(**self._form)
        levels = (given - torch.tensor(mean, **self._form)) / torch.tensor(deviation, **self._form)
        found = self._networks[name](levels.permute(0, 3, 1, 2))
        return [each.float().cpu().numpy() for each in found] if name == "scrfd" else found.float().cpu().numpy()

    def clip(self, jpeg):
        picture = Image.open(BytesIO(jpeg)).convert("RGB")
        picture = picture.resize((int(picture.width / picture.height * 224), 224), Image.Resampling.BICUBIC)
        left = int(picture.width / 2 - 112)
        mean, deviation = ([255 * each for each in own] for own in ((0.481, 0.458, 0.408), (0.269, 0.261, 0.276)))
        return self._run("clip", np.asarray(picture)[None, :, left : left + 224], mean, deviation)

    def detected(self, pixels, least):
        """The scores and points of a wide picture's faces."""
        height, framed = int(640 * pixels.shape[0] / pixels.shape[1]), np.zeros((1, 640, 640, 3), np.uint8)
        framed[0, :height] = cv2.resize(pixels, (640, height))
        rows = self._run("scrfd", framed, 127.5, 128.0)
        scores, reaches, points = (np.concatenate(rows[start : start + 3]) for start in (0, 3, 6))
        passing, gain = scores[:, 0] >= least, pixels.shape[0] / height
        scores, strides, centres = scores[passing, 0], self._strides[passing], self._centres[passing]
        boxes = (np.tile(centres, 2) + reaches[passing] * strides * [-1, -1, 1, 1]) * gain + [0, 0, 1, 1]
        kept = nms(torch.from_numpy(boxes).float(), torch.from_numpy(scores), 0.4).numpy()
        return scores[kept], ((np.tile(centres, 5) + points[passing] * strides) * gain)[kept].reshape(-1, 5, 2)

    def faces(self, jpeg, least):
        pixels, crops = self.pixels(jpeg), []
        for points in self.detected(pixels, least)[1]:
            matrix = estimate_transform("similarity", points, _TEMPLATE).params[:2]
            crops.append(cv2.warpAffine(pixels, matrix, (112, 112)))
        return self._run("arcface", crops, 127.5, 127.5)


def file_of(name, folder, trained):
    def write(path):
        port, side = INPUTS[name]
        free = {port: {0: "batch"}} if name == "arcface" else None
        example = (torch.zeros(1, 3, side, side),)
        torch.onnx.export(module_of(name), example, path, input_names=[port], dynamic_axes=free, dynamo=False)

    return exported(name, folder, write)


if __name__ == "__main__":
    export_command(__doc__, INPUTS, file_of)
