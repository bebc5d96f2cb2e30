"""Networks of the sizes that Immich runs by default, from a seed: python -m benchmarks.peers.immich FOLDER [NAME...]"""

import torch
from torch import nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock

from benchmarks.peers.networks import export_command, exported, photographs, settled

# Each network's input, and its side.
INPUTS = {"scrfd": ("input", 640), "arcface": ("input", 112), "clip": ("image", 224)}
# In strides from a cell: the eyes, the nose and the corners of the mouth.
_POINTS = [-0.7, -0.6, 0.7, -0.6, 0, 0.1, -0.6, 0.9, 0.6, 0.9]


def _unit(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def _shortcut(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))


class Detector(nn.Module):
    """With the stages, the pyramid and the heads of SCRFD-10G."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(_unit(3, 28, 2), _unit(28, 28), _unit(28, 56), nn.MaxPool2d(2))
        self.stem.extend(BasicBlock(56, 56) for _ in range(3))
        self.stages = nn.ModuleList(
            nn.Sequential(BasicBlock(a, b, 2, _shortcut(a, b)), *(BasicBlock(b, b) for _ in range(count - 1)))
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


class _Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        first, second = (
            nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False),
            nn.Conv2d(outputs, outputs, 3, stride, 1, bias=False),
        )
        self.body = nn.Sequential(
            nn.BatchNorm2d(inputs), first, nn.BatchNorm2d(outputs), nn.PReLU(outputs), second, nn.BatchNorm2d(outputs)
        )
        self.shortcut = _shortcut(inputs, outputs) if stride > 1 else nn.Identity()

    def forward(self, features):
        return self.body(features) + self.shortcut(features)


def _recogniser():
    """ArcFace's ResNet-50."""
    network = nn.Sequential(nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.PReLU(64))
    for inputs, outputs, count in (64, 64, 3), (64, 128, 4), (128, 256, 14), (256, 512, 3):
        network.extend([_Residual(inputs, outputs, 2), *(_Residual(outputs, outputs, 1) for _ in range(count - 1))])
    return network.extend([nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 7 * 7, 512)])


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
    network = {"scrfd": Detector, "arcface": _recogniser, "clip": _Tower}[name]()
    return settled(network, INPUTS[name][1], images=lambda side: photographs(side) * 2 - 1)


def file_of(name, folder, trained):
    def write(path):
        port, side = INPUTS[name]
        free = {port: {0: "batch"}} if name == "arcface" else None
        example = (torch.zeros(1, 3, side, side),)
        torch.onnx.export(module_of(name), example, path, input_names=[port], dynamic_axes=free, dynamo=False)

    return exported(name, folder, write)


if __name__ == "__main__":
    export_command(__doc__, INPUTS, file_of)
