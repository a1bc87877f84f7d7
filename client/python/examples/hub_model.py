"""Quantizes a pretrained sentence encoder from the Hugging Face hub, and checks the result.

    pip install 'calibrant[onnx]' huggingface_hub 'tokenizers<1'
    python client/python/examples/hub_model.py

The text is that of Python's own help topics. Calibrate on text like your users' instead.
"""

from pydoc_data.topics import topics

import calibrant.onnx
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
OUTPUT = "minilm.int8.onnx"

model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.no_padding()

batches = [
    {
        "input_ids": np.array([text.ids]),
        "attention_mask": np.array([text.attention_mask]),
        "token_type_ids": np.array([text.type_ids]),
    }
    for text in tokenizer.encode_batch(sorted(set(topics.values())))
]
calibration, test = batches[::2], batches[1::2]

calibrant.onnx.quantize(model, OUTPUT, data=calibration)

errors = calibrant.onnx.compare(model, OUTPUT, data=test)
print(f"Wrote {OUTPUT}. Its output has {errors['last_hidden_state'].snr_db:.1f} dB. The worst are:")
for error in sorted(errors.values(), key=lambda error: error.snr_db)[:5]:
    print(f"{error.snr_db:6.1f} dB  {error.tensor}")
