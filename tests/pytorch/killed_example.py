"""Runs the training example, printing each batch's files, and kills it as it begins step STEP (0 for never).

python -m tests.pytorch.killed_example STEP DATASET CHECKPOINT EPOCHS
"""

import itertools
import json
import os
import signal
import sys

from examples import train_pytorch

steps, scores = itertools.count(1), train_pytorch.scores


def watched(model, batch):
    if next(steps) == int(sys.argv[1]):
        os.killpg(os.getpid(), signal.SIGKILL)
    print(json.dumps([name.decode() for name in batch["filename"]]), flush=True)
    return scores(model, batch)


if __name__ == "__main__":
    os.setsid()  # so that the kill takes the loader's workers, and nothing else
    train_pytorch.scores = watched
    train_pytorch.main(*sys.argv[2:])
