"""What the C program needs: prepare.py fetch VOICE OUT, or settings VOICE.onnx.json OUT."""

import json
import shutil
import sys
from pathlib import Path


def fetch(voice: str, out: Path) -> None:
    from huggingface_hub import hf_hub_download

    for ending in (".json", ""):
        shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice + ending), f"{out}{ending}")


def settings(path: str, out: Path) -> None:
    """The voice's sample rate, its scales, and the number of each phoneme's character."""
    voice = json.loads(Path(path).read_text(encoding="utf-8"))
    scales = [float(voice["inference"][key]) for key in ("noise_scale", "length_scale", "noise_w")]
    phonemes = (f"{{{ord(each)}, {int(ids[0])}}}" for each, ids in voice["phoneme_id_map"].items())
    out.write_text(
        f"#define RATE {int(voice['audio']['sample_rate'])}\n"
        f"#define SCALES {', '.join(map(str, scales))}\n"
        f"#define PHONEMES {', '.join(phonemes)}\n"
    )


if __name__ == "__main__":
    out = Path(sys.argv[3])
    out.parent.mkdir(parents=True, exist_ok=True)
    {"fetch": fetch, "settings": settings}[sys.argv[1]](sys.argv[2], out)
