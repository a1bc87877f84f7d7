"""Real photographs and text to feed models, in three parts that share none.

The parts are "calibration"; "test", on which the defaults were chosen; and "unseen".
"""

import gzip
import re
from importlib.resources import files
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from tokenizers import Tokenizer

Feeds = list[dict[str, np.ndarray]]

PARTS = ("calibration", "test", "unseen")
TEXT = Path("/usr/share/debian-reference/debian-reference.en.txt.gz")
TOKENS = 64
PHOTOGRAPHS = {
    "calibration": "astronaut.png coffee.png motorcycle_left.png ihc.png coins.png grass.png "
    "hubble_deep_field.jpg china.jpg",
    "test": "chelsea.png rocket.jpg camera.png retina.jpg brick.png flower.jpg",
    "unseen": "moon.png gravel.png clock_motion.png cell.png page.png text.png color.png",
}


def crops(part: str, n: int, size: tuple[int, int]) -> list[Image.Image]:
    """Random squares of the photographs, stretched to `size`, half of them mirrored."""
    folders = (files("skimage") / "data", files("sklearn") / "datasets" / "images")
    paths = [Path(str(folder / name)) for name in PHOTOGRAPHS[part].split() for folder in folders]
    images = [Image.open(path).convert("RGB") for path in paths if path.exists()]
    random, chosen = np.random.default_rng(0), []
    for i in range(n):
        image = images[i % len(images)]
        side = int(min(image.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(length - side + 1)) for length in image.size)
        crop = image.resize(size, box=(left, top, left + side, top + side))
        chosen.append(crop.transpose(Image.FLIP_LEFT_RIGHT) if random.integers(2) else crop)
    return chosen


def pixels(image: Image.Image, mean: Any = 0.5, deviation: Any = 0.5) -> np.ndarray:
    values = (np.asarray(image) / 255 - mean) / deviation
    return values.transpose(2, 0, 1)[None].astype(np.float32, "C")


def photographs(mean: Any, deviation: Any, part: str, n: int) -> Feeds:
    return [{"pixel_values": pixels(crop, mean, deviation)} for crop in crops(part, n, (224, 224))]


def captions(size: tuple[int, int], lines: int, part: str, n: int) -> Feeds:
    """Photographs with lines of text on them: black on a faded one, or white on a darkened one."""
    random, feeds, line = np.random.default_rng(PARTS.index(part)), [], size[1] / lines
    for crop, text in zip(crops(part, n, size), passages(part, n), strict=True):
        ink, paper = random.permutation(["black", "white"])
        image = Image.blend(crop, Image.new("RGB", size, paper), random.uniform(0.4, 0.9))
        for i in range(lines):
            font = ImageFont.load_default(random.uniform(0.4, 0.7) * line)
            place = random.uniform(0, size[0] / 8), (i + 0.5) * line
            words = " ".join(text.split()[3 * i : 3 * i + 3])
            ImageDraw.Draw(image).text(place, words, ink, font, anchor="lm")
        feeds.append({"x": pixels(image)})
    return feeds


def passages(part: str, n: int) -> list[str]:
    """Paragraphs of prose: from the halves of the Debian Reference, or from Python's manual."""
    text = (
        "\n".join(topics.values())
        if part == "unseen"
        else gzip.decompress(TEXT.read_bytes()).decode()
    )
    paragraphs = [" ".join(block.split()) for block in re.split(r"\n\s*\n", text)]
    prose = [p for p in paragraphs if len(p) > 150 and re.fullmatch(r"[A-Z][\w\s,.'\"()-]+\.", p)]
    middle = len(prose) // 2
    chosen = {"calibration": prose[:middle], "test": prose[middle:], "unseen": sorted({*prose})}[
        part
    ]
    return [chosen[i] for i in np.random.default_rng(0).permutation(len(chosen))[:n]]


def tokens(repository: str, padded: bool, part: str, n: int) -> Feeds:
    """Rows of one length, which the peers' histograms need. They are `padded`, with BERT's mask
    and token types, or else filled by the next passages."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    texts, fields = passages(part, n), {"input_ids": "ids"}
    if padded:
        fields |= {"attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    else:
        texts = [" ".join((texts[i:] + texts)[:4]) for i in range(len(texts))]
    return [
        {name: np.array([getattr(encoding, field)], np.int64) for name, field in fields.items()}
        for encoding in tokenizer.encode_batch(texts)
    ]
