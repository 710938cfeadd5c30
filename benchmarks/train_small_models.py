"""Train the classifiers that quantizers.py compares on. Needs torch, onnxscript and scikit-learn.

Each is written as NAME.onnx, with its samples in NAME.npz. The data ship with scikit-learn, and are
from the UCI Machine Learning Repository, under CC BY 4.0:

- Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak.
- Breast Cancer Wisconsin (Diagnostic), by W. Wolberg, O. Mangasarian, N. Street and W. Street.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sklearn import datasets
from sklearn.model_selection import train_test_split
from torch import nn

_CALIBRATION_SAMPLES = 200
_STEPS, _BATCH = 500, 32

Data = tuple[torch.Tensor, torch.Tensor]


def _split(x: np.ndarray, y: np.ndarray) -> tuple[Data, Data]:
    parts = train_test_split(x.astype(np.float32), y, test_size=0.4, random_state=0)
    train_x, test_x, train_y, test_y = map(torch.from_numpy, parts)
    return (train_x, train_y), (test_x, test_y)


def _harder(data: Data) -> Data:
    """Each digit at nine places in 12x12 pixels, with noise, so that some answers are close."""
    padded = nn.functional.pad(data[0], (3, 3, 3, 3))
    moved = torch.cat([padded[..., y : y + 12, x : x + 12] for y in range(3) for x in range(3)])
    return (moved + 0.25 * torch.randn_like(moved)).clamp(0, 1), data[1].repeat(9)


def digits() -> tuple[Data, Data]:
    found = datasets.load_digits()
    train, test = _split(found.images[:, None] / 16, found.target)
    return _harder(train), _harder(test)


def tumours() -> tuple[Data, Data]:
    return _split(*datasets.load_breast_cancer(return_X_y=True))


def _unit(
    inputs: int,
    outputs: int,
    size: int,
    activation: Callable[[], nn.Module],
    stride: int = 1,
    groups: int = 1,
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def _head(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activation: type[nn.Module]) -> None:
        super().__init__()
        wide, self.adds = 3 * inputs, inputs == outputs and stride == 1
        self.layers = nn.Sequential(
            _unit(inputs, wide, 1, activation),
            _unit(wide, wide, 3, activation, stride, wide),
            _unit(wide, outputs, 1, nn.Identity),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x) if self.adds else self.layers(x)


class Standardise(nn.Module):
    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(x.mean(0)), nn.Buffer(x.std(0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean) / self.deviation


def dense(inputs: int, classes: int) -> nn.Module:
    layers = nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, classes)
    return nn.Sequential(nn.Flatten(), *layers)


def convolutional() -> nn.Module:
    first, second = _unit(1, 8, 3, nn.ReLU), _unit(8, 16, 3, nn.ReLU)
    pool = nn.MaxPool2d(2)
    return nn.Sequential(first, pool, second, pool, nn.Flatten(), nn.Linear(144, 10))


def one_dimensional() -> nn.Module:
    """It reads an image as a signal of 12 channels."""
    layers = nn.Conv1d(12, 32, 3), nn.ReLU(), nn.Conv1d(32, 32, 3, 2), nn.ReLU()
    return nn.Sequential(nn.Flatten(1, 2), *layers, nn.Flatten(), nn.Linear(128, 10))


def mobilenet_v1() -> nn.Module:
    layers, inputs = [_unit(1, 8, 3, nn.ReLU)], 8
    for outputs, stride in (16, 1), (32, 2), (32, 1), (48, 2), (48, 1), (48, 1):
        layers += (
            _unit(inputs, inputs, 3, nn.ReLU, stride, inputs),
            _unit(inputs, outputs, 1, nn.ReLU),
        )
        inputs = outputs
    return nn.Sequential(*layers, _head(inputs))


def mobilenet_v2(activation: type[nn.Module]) -> nn.Module:
    shapes = (8, 12, 2), (12, 12, 1), (12, 16, 2), (16, 16, 1), (16, 16, 1)
    blocks = (InvertedResidual(*shape, activation) for shape in shapes)
    first, last = _unit(1, 8, 3, activation), _unit(16, 64, 1, activation)
    return nn.Sequential(first, *blocks, last, _head(64))


MODELS: dict[str, tuple[Callable[[], tuple[Data, Data]], Callable[[torch.Tensor], nn.Module]]] = {
    "dense": (digits, lambda x: dense(144, 10)),
    "cnn": (digits, lambda x: convolutional()),
    "cnn_1d": (digits, lambda x: one_dimensional()),
    "mobilenet_v1": (digits, lambda x: mobilenet_v1()),
    "mobilenet_v2": (digits, lambda x: mobilenet_v2(nn.ReLU6)),
    "mobilenet_swish": (digits, lambda x: mobilenet_v2(nn.Hardswish)),
    "raw_features": (tumours, lambda x: nn.Sequential(Standardise(x), dense(30, 2))),
}


def train(net: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=_STEPS)
    for chosen in torch.randint(len(x), (_STEPS, _BATCH)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x[chosen]), y[chosen]).backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for name, (load, build) in MODELS.items():
        torch.manual_seed(0)
        (x, y), (test_x, test_y) = load()
        train(net := build(x), x, y)
        path = folder / f"{name}.onnx"
        torch.onnx.export(net.eval(), (x[:1],), path, external_data=False, verbose=False)
        calibration = x[torch.randperm(len(x))[:_CALIBRATION_SAMPLES]]
        np.savez(path.with_suffix(".npz"), calibration=calibration, x=test_x, y=test_y)


if __name__ == "__main__":
    main()
