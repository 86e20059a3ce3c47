"""Classifies an image with the pretrained microsoft/resnet-50, in PyTorch and frozen by Drupe.

pip install 'drupe[models]'
python examples/torch_resnet50.py [IMAGE]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from PIL import Image, ImageDraw
from transformers import ConvNextImageProcessorPil, ResNetForImageClassification

import drupe.torch

NAME = "microsoft/resnet-50"


def clock() -> Image.Image:
    """A drawing, for those with no photograph at hand."""
    image = Image.new("RGB", (512, 512), "lightsteelblue")
    draw = ImageDraw.Draw(image)
    draw.ellipse((56, 56, 456, 456), "ivory", "black", 14)
    for hour in range(1, 13):
        place = 256 + 256j - 150j * 1j ** (hour / 3)
        draw.text((place.real, place.imag), str(hour), "black", anchor="mm", font_size=44)
    draw.line([(180, 205), (256, 256), (365, 185)], "black", 10, "curve")
    return image


def milliseconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(11):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify an image with ResNet-50.")
    parser.add_argument("image", nargs="?", help="a picture's file; without one, a drawn clock")
    path = parser.parse_args().image
    try:
        image = Image.open(path).convert("RGB") if path else clock()
    except OSError as error:
        parser.error(str(error))
    inputs = ConvNextImageProcessorPil.from_pretrained(NAME)(image, return_tensors="pt")
    model = ResNetForImageClassification.from_pretrained(NAME).eval()

    fast = drupe.torch.freeze(model, **inputs)

    model.to(memory_format=torch.channels_last)  # PyTorch's faster format
    with torch.inference_mode():
        for name, network in (("PyTorch", model), ("Drupe", fast)):
            print(f"{name}: {milliseconds(lambda network=network: network(**inputs)):.1f} ms")
            best = network(**inputs).logits[0].softmax(0).topk(3)
            for chance, label in zip(best.values.tolist(), best.indices.tolist(), strict=True):
                print(f"  {chance:6.2%} {model.config.id2label[label]}")


if __name__ == "__main__":
    main()
