"""Transformers and convolutional networks of the sizes that people run, from a seed, with a free batch axis.

python -m benchmarks.peers.larger FOLDER [NAME ...]
"""

from functools import partial

import torch
import transformers
from torch import nn

from benchmarks.architectures import LARGER_SIDES
from benchmarks.peers import recognisers
from benchmarks.peers.networks import export_command, exported, photographs, settled
from benchmarks.peers.zoo import Selecting, from_timm


def depth_anything(trained, side):
    """The small one."""
    network = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
    # Its own initialisation leaves the depth at zero.
    for module in (*network.neck.modules(), *network.head.modules()):
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            module.reset_parameters()
    nn.init.constant_(network.head.conv3.bias, 0.2)
    return Selecting(network, lambda own, images: own(images).predicted_depth).eval()


def upscaler(trained, side):
    """Real-ESRGAN's compact one: a stack of 3x3 convolutions with PReLU."""
    network = nn.Sequential()
    for depth in (3, *[64] * 16):
        network.extend([nn.Conv2d(depth, 64, 3, padding=1), nn.PReLU(64)])
        nn.init.kaiming_normal_(network[-2].weight, 0.25)
    return network.extend([nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4)]).eval()


_FROM_TIMM = {
    "clip-b32": "vit_base_patch32_clip_224",
    "siglip-b16": "vit_base_patch16_siglip_224",
    "dinov2-small": "vit_small_patch14_dinov2",
    **{name: name for name in ("convnext_tiny", "efficientnetv2_s", "mobilenetv2_100", "resnext50_32x4d", "resnet101")},
}
MODULES = {
    **{name: partial(from_timm, own) for name, own in _FROM_TIMM.items()},
    "depth-anything": depth_anything,
    "arcface": lambda trained, side: settled(recognisers.arcface(), side),
    "upscaler": upscaler,
}


def module_of(name, trained, side):
    torch.manual_seed(0)
    return MODULES[name](False, side)


def file_of(name, folder, trained):
    def write(path):
        side, free = LARGER_SIDES[name], {"images": {0: "batch"}}
        network, images = module_of(name, trained, side), photographs(side)[:2]
        torch.onnx.export(network, (images,), path, input_names=["images"], dynamic_axes=free, dynamo=False)

    return exported(name, folder, write)


if __name__ == "__main__":
    export_command(__doc__, LARGER_SIDES, file_of)
