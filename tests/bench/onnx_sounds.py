"""Speech from espeak-ng and recorded instruments, in the three parts of onnx_inputs.py."""

import subprocess
from pathlib import Path

import numpy as np
from onnx_inputs import PARTS, Feeds, passages
from scipy.io import wavfile
from scipy.signal import resample_poly

RATE = 16000
ACCENTS = ("en-us", "en-gb", "en-gb-x-rp", "en-us-nyc")
VOICES = {"calibration": "m1 m4 f1 f4", "test": "m2 m5 f2 f5", "unseen": "m3 m6 m7 f3"}
RECORDINGS = Path("/usr/share/sounds/sound-icons")
INSTRUMENTS = ("piano", "guitar", "trumpet", "violoncello", "cembalo", "xylofon", "klavichord")


def read_sound(file: Path, rate: int) -> np.ndarray:
    own_rate, samples = wavfile.read(file)
    return resample_poly(samples / 32768, rate, own_rate)


def speak(text: str, part: str, random: np.random.Generator) -> np.ndarray:
    voice = f"{random.choice(ACCENTS)}+{random.choice(VOICES[part].split())}"
    manner = ["-v", voice, "-s", str(random.integers(130, 190)), "-p", str(random.integers(30, 70))]
    said = subprocess.check_output(["espeak-ng", *manner, "--stdout"], input=text.encode())
    # Written to a pipe, the header of 44 bytes has no true length.
    samples = np.frombuffer(said, np.int16, offset=44) / 32768
    return resample_poly(np.trim_zeros(samples), RATE, 22050)


def in_a_room(sound: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Up to 20 dB softer, over a hiss, since no microphone gives digital silence."""
    hiss = random.normal(size=len(sound)) * 10 ** random.uniform(-3.5, -2.5)
    return ((sound + hiss) * 10 ** random.uniform(-1, 0)).astype(np.float32)


def spoken_passages(repository: str, part: str, n: int) -> Feeds:
    """Whisper's spectra of `passages`."""
    from transformers import WhisperFeatureExtractor

    extract = WhisperFeatureExtractor.from_pretrained(repository)
    random = np.random.default_rng(PARTS.index(part))
    sounds = [in_a_room(speak(text, part, random), random) for text in passages(part, n)]
    return [dict(extract(sound, sampling_rate=RATE, return_tensors="np")) for sound in sounds]


def wake_words(part: str, n: int) -> Feeds:
    """Two seconds of speech at the scale of int16. Every second one ends in "Alexa"."""
    random, feeds = np.random.default_rng(PARTS.index(part)), []
    for i, text in enumerate(passages(part, n)):
        speech = speak(" ".join(text.split()[:4]) if i % 2 else "Alexa", part, random)
        sound = np.pad(speech, (2 * RATE, random.integers(RATE // 20, RATE // 4)))[-2 * RATE :]
        feeds.append({"sound": in_a_room(sound, random)[None] * 32768})
    return feeds


def tunes(part: str, n: int) -> Feeds:
    """Two seconds in which four recordings, each at a pitch of its own, come in one by one."""
    paths = sorted(path for name in INSTRUMENTS for path in RECORDINGS.glob(f"{name}*.wav"))
    random, feeds, length = np.random.default_rng(PARTS.index(part)), [], 43844
    for _ in range(n):
        sound = np.zeros(length)
        for path in random.choice(paths[PARTS.index(part) :: len(PARTS)], 4):
            notes = read_sound(path, int(round(22050 * 2 ** (random.integers(-7, 8) / 12), -1)))
            sound += np.pad(notes / 2, (random.integers(length * 3 // 4), length))[:length]
        feeds.append({"serving_default_input_2:0": in_a_room(sound, random)[None, :, None]})
    return feeds
