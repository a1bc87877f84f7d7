"""Usage: python -m quantizers TOOL REPORT, with the job's pickle as its input."""

import importlib
import json
import pickle
import re
import sys
import time
from pathlib import Path


def keep_to_one_thread() -> None:
    """Most quantizers do not let their caller set the threads of their sessions."""
    import onnxruntime

    open_session = onnxruntime.InferenceSession.__init__

    def open_on_one_thread(self, path_or_bytes, sess_options=None, *others, **named):
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads = 1
        open_session(self, path_or_bytes, sess_options, *others, **named)

    onnxruntime.InferenceSession.__init__ = open_on_one_thread


def main(tool: str, report: str) -> None:
    quantizer = importlib.import_module(f"quantizers.by_{tool}")
    keep_to_one_thread()
    model, output, feeds, options = pickle.load(sys.stdin.buffer)
    start = time.process_time()
    said = quantizer.quantize(model, output, feeds, **options)
    seconds = time.process_time() - start
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    Path(report).write_text(json.dumps([seconds, int(kib) / 1024, said]))


main(*sys.argv[1:])
