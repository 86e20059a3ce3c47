"""What the C program needs besides the model: prepare.py characters MODEL OUT, or draw TEXT OUT."""

import sys
from pathlib import Path


def characters(model: str, out: Path) -> None:
    """The model's file lists those that it knows. They become C's strings."""
    import onnx

    listed = next(p.value for p in onnx.load(model).metadata_props if p.key == "character")
    escaped = ("".join(f"\\{byte:03o}" for byte in each.encode()) for each in listed.split("\n"))
    out.write_text("".join(f'"{each}",\n' for each in escaped))


def draw(text: str, out: Path) -> None:
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.load_default(32)
    line = Image.new("L", (int(font.getlength(text)) + 16, 48), "white")
    ImageDraw.Draw(line).text((8, 4), text, "black", font)
    line.save(out)


if __name__ == "__main__":
    out = Path(sys.argv[3])
    out.parent.mkdir(parents=True, exist_ok=True)
    {"characters": characters, "draw": draw}[sys.argv[1]](sys.argv[2], out)
