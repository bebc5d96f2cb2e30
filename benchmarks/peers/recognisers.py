"""A face recogniser, untrained."""

from torch import nn


def shortcut(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))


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
        self.shortcut = shortcut(inputs, outputs) if stride > 1 else nn.Identity()

    def forward(self, features):
        return self.body(features) + self.shortcut(features)


def arcface():
    """ArcFace's ResNet-50."""
    network = nn.Sequential(nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.PReLU(64))
    for inputs, outputs, count in (64, 64, 3), (64, 128, 4), (128, 256, 14), (256, 512, 3):
        network.extend([_Residual(inputs, outputs, 2), *(_Residual(outputs, outputs, 1) for _ in range(count - 1))])
    return network.extend([nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 7 * 7, 512)])
