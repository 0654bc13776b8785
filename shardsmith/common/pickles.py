"""Pickles and compresses large values that wait in memory or pass through a shuffle."""

import pickle
from typing import Any

from isal import isal_zlib


def deflated(value: Any) -> bytes:
    return isal_zlib.compress(pickle.dumps(value, 5), 1)


def inflated(data: bytes) -> Any:
    return pickle.loads(isal_zlib.decompress(data))
