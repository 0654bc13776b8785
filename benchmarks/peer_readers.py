"""One reader through PyTorch's DataLoader: python -m benchmarks.peer_readers READER DATASET WORK.

This runs in the peers' environment. It prints an epoch's records, and how many came in a second.
The time includes starting the workers, but not the imports. Every reader shuffles.
"""

import io
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import read_into_cache
from benchmarks.peers import OFFLINE

SIDE, BATCH, WORKERS = 224, 64, 2


def with_pillow(data):
    import numpy as np
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def joined(pairs):
    """Makes one tensor of a batch's files, which goes through shared memory. A list would go through a pipe."""
    import torch

    files, labels = zip(*pairs, strict=True)
    return torch.frombuffer(bytearray().join(files), dtype=torch.uint8), torch.tensor([int(each) for each in labels])


def stacked(pairs):
    import numpy as np
    import torch

    images = [with_pillow(image) if isinstance(image, bytes) else image for image, _ in pairs]
    return torch.from_numpy(np.stack(images)), torch.tensor([int(label) for _, label in pairs])


def _loader(samples, collate, kind=None):
    from torch.utils.data import DataLoader

    return (kind or DataLoader)(samples, batch_size=BATCH, num_workers=WORKERS, collate_fn=collate)


def _from_dicts(collate):
    return lambda samples: collate([(sample["image"], sample["label"]) for sample in samples])


def stream(folder, collate):
    import shardsmith

    options = {"image_size": SIDE} if collate is stacked else {"decode": False}
    return _loader(shardsmith.stream(folder, as_supervised=True, **options), collate)


def litdata(folder, collate):
    from litdata import StreamingDataLoader, StreamingDataset

    return _loader(StreamingDataset(folder, shuffle=True), _from_dicts(collate), StreamingDataLoader)


def mosaic(folder, collate):
    from streaming import StreamingDataset

    return _loader(StreamingDataset(local=folder, shuffle=True, batch_size=BATCH), _from_dicts(collate))


def webdataset(folder, collate):
    from webdataset import WebDataset

    tars = sorted(map(str, Path(folder).glob("*.tar")))
    return _loader(WebDataset(tars, shardshuffle=len(tars)).shuffle(1000).to_tuple("jpg", "cls"), collate)


def main(reader, folder, work):
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(OFFLINE, HOME=home)
        readers = {way.__name__: way for way in (stream, litdata, mosaic, webdataset)}
        loader = readers[reader](folder, stacked if work == "decoded" else joined)
        read_into_cache(folder)
        started = time.perf_counter()
        records = sum(len(labels) for _, labels in loader)
        print(records, records / (time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
