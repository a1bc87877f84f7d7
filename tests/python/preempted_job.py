"""A job that gets SIGTERM after step 480. Its inputs count the steps."""

import os
import signal
import sys

import calibrant
import torch

handler = sys.argv[1]
model = torch.nn.Linear(1, 1)
if handler == "saves and dies":
    signal.signal(signal.SIGTERM, lambda *_: (model.state_dict(), os._exit(7)))
calibrant.torch.watch(model, run="r")
for step in range(490):
    model(torch.arange(step - 7.0, step + 2).view(-1, 1))
    if step == 10 and handler == "set later, and passes it on":
        earlier = signal.signal(signal.SIGTERM, lambda *args: earlier(*args))  # noqa: B023
    if step == 480:
        os.kill(os.getpid(), signal.SIGTERM)
