"""Layers and whole training steps with `algorithm="training"`."""

from drupe.bench.cases import Suite
from drupe.bench.kinds.layers import Task
from drupe.bench.kinds.layers.suites import DENSE_3X3, layer_cases, model_cases

SUITES = [
    Suite(
        "winograd-training",
        'the three passes of the suite winograd with algorithm="training", batch 8 and 32',
        layer_cases(Task.TRAINING, DENSE_3X3, [8, 32], algorithm="training"),
        {"onednn": (1.8, 1.4)},
    ),
    *(
        Suite(
            f"{name}-step",
            f'a training step of {title} with layers="all" and algorithm="training", batch 8',
            model_cases(Task.MODEL_TRAINING, [name], batch=8, algorithm="training"),
            {"torch": (None, target)},
            seconds=1.5,
        )
        for name, title, target in (
            ("resnet18", "ResNet-18", 1.5),
            ("mobilenetv2", "MobileNetV2", 1.3),
        )
    ),
]
