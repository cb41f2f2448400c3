"""Two networks as users write them. `sp` is any module with spconv's interface; nothing here may favour one."""

from typing import Any

import torch
from torch import nn


def norm(channels: int) -> nn.Module:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)


def unit(sp: Any, conv: nn.Module, channels: int) -> Any:
    return sp.SparseSequential(conv, norm(channels), nn.ReLU())


def residual_block(sp: Any, inputs: int, outputs: int, key: str) -> nn.Module:
    class Block(sp.SparseModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.first = sp.SubMConv3d(inputs, outputs, 3, padding=1, bias=False, indice_key=key)
            self.second = sp.SubMConv3d(outputs, outputs, 3, padding=1, bias=False, indice_key=key)
            self.norms = nn.ModuleList([norm(outputs), norm(outputs)])
            self.skip = None
            if inputs != outputs:
                self.skip = sp.SparseSequential(sp.SubMConv3d(inputs, outputs, 1, bias=False), norm(outputs))

        def forward(self, x: Any) -> Any:
            y = self.first(x)
            y = self.second(y.replace_feature(self.norms[0](y.features).relu()))
            skip = x if self.skip is None else self.skip(x)
            return y.replace_feature((self.norms[1](y.features) + skip.features).relu())

    return Block()


class UNet(nn.Module):
    """MinkUNet34C's shape, as Pointcept trains it for indoor segmentation: 6 channels in, 20 classes out."""

    def __init__(self, sp: Any) -> None:
        super().__init__()
        self.stem = unit(sp, sp.SubMConv3d(6, 32, 5, padding=1, bias=False, indice_key="stem"), 32)
        self.down, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        encoder, decoder, depths = (32, 32, 64, 128, 256), (96, 96, 128, 256, 256), (2, 3, 4, 6)
        for i in range(4):
            wide, back, key = encoder[i + 1], decoder[i], f"down{i}"
            self.down.append(
                sp.SparseSequential(
                    unit(sp, sp.SparseConv3d(encoder[i], wide, 2, stride=2, bias=False, indice_key=key), wide),
                    *(residual_block(sp, wide, wide, f"level{i + 1}") for _ in range(depths[i])),
                )
            )
            self.up.append(unit(sp, sp.SparseInverseConv3d(decoder[i + 1], back, 2, bias=False, indice_key=key), back))
            self.merge.append(
                sp.SparseSequential(
                    residual_block(sp, back + encoder[i], back, f"level{i}"),
                    residual_block(sp, back, back, f"level{i}"),
                )
            )
        self.head = sp.SubMConv3d(96, 20, 1)

    def forward(self, x: Any) -> Any:
        levels = [self.stem(x)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for i in reversed(range(4)):
            x = self.up[i](x)
            x = self.merge[i](x.replace_feature(torch.cat([x.features, levels[i].features], 1)))
        return self.head(x).features


class Backbone(nn.Module):
    """CenterPoint's LiDAR backbone: 4 channels on 41 x 1440 x 1440, to a dense bird's-eye tensor."""

    def __init__(self, sp: Any) -> None:
        super().__init__()
        layers = [unit(sp, sp.SubMConv3d(4, 16, 3, padding=1, bias=False, indice_key="level0"), 16)]
        for i, width in enumerate((16, 32, 64, 128)):
            if i > 0:
                padding = (0, 1, 1) if i == 3 else 1
                conv = sp.SparseConv3d(width // 2, width, 3, 2, padding, bias=False, indice_key=f"down{i}")
                layers.append(unit(sp, conv, width))
            layers += [residual_block(sp, width, width, f"level{i}") for _ in range(2)]
        layers.append(unit(sp, sp.SparseConv3d(128, 128, (3, 1, 1), (2, 1, 1), bias=False, indice_key="out"), 128))
        self.layers = sp.SparseSequential(*layers)

    def forward(self, x: Any) -> Any:
        return self.layers(x).dense()
