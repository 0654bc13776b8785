"""Wraps an optional C extension that checks a JPEG several times faster than libjpeg decodes it. See kernel.h.

It either vouches for a file or leaves it to libjpeg, so its absence changes nothing but the time.
"""

import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from shardsmith.common.alerts import warn

FOLDER = Path(__file__).parent
SWITCH = "SHARDSMITH_NO_KERNEL"

# A launcher cannot know its workers' platform, so it sends them the C source, and this empty file beside it.
COMPILE_ON_IMPORT = "compile_on_import"

_MODULE = f"{__name__}._native"
_COMPILE_SECONDS = 120


class Inspected(NamedTuple):
    """Holds all that is needed of a flawless baseline JPEG that has no metadata."""

    height: int
    width: int
    components: int
    range: int  # of its grey levels at 1/8 scale
    signature: bytes
    sha256: str


def inspect(files: Sequence[bytes], shortest_side: int, longest_side: int, most_pixels: int) -> list[Inspected | None]:
    """Reads, checks, signs and hashes a batch in one call. Gives None outside the limits, and where it is not sure."""
    if not KERNEL:
        return [None] * len(files)
    limits = shortest_side, min(longest_side, sys.maxsize), min(most_pixels, sys.maxsize)
    answers = zip(files, KERNEL.inspect(tuple(map(bytes, files)), *limits), strict=True)
    return [facts and Inspected._make((*facts[:-1], _in_hex(facts[-1], data))) for data, facts in answers]


def checked_luma(data: bytes) -> np.ndarray | None:
    """Returns libjpeg's grey pixels at 1/8 scale for a flawless baseline JPEG, or None if it is not sure."""
    found = KERNEL.check(bytes(data)) if KERNEL else None
    return found and np.ndarray((*found[:2], 1), np.uint8, found[2])


def header_facts(data: bytes) -> tuple[int, int, int] | None:
    """Returns the height, width and components of a baseline JPEG that has no metadata, or None if it is not sure."""
    return KERNEL.header(data) if KERNEL and type(data) is bytes else None


def sha256_of_each(files: Sequence[bytes]) -> list[str]:
    digests = KERNEL.sha256(tuple(map(bytes, files))) if KERNEL else [None] * len(files)
    return list(map(_in_hex, digests, files))


def _in_hex(digest: bytes | None, data: bytes) -> str:
    return digest.hex() if digest else hashlib.sha256(data).hexdigest()  # the kernel hashes only on some processors


def slower_path_notice() -> str:
    """Returns what to tell the user if this process has no kernel, and otherwise nothing."""
    if KERNEL:
        return ""
    if os.environ.get(SWITCH):
        return f"JPEGs are checked the slower way, because {SWITCH} is set."
    return (
        "JPEGs are checked the slower way, with the same results, because Shardsmith's C extension is not built. "
        "To get it, install a C compiler and Python's headers, then install Shardsmith again."
    )


def compile_kernel(folder: Path, flags: Sequence[str] = ()) -> Path:
    """Builds the extension in `folder`, with a Linux compiler's options. Installing does this through setup.py."""
    binary = folder / "_native.abi3.so"
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-O3", "-shared", "-fPIC", "-fvisibility=hidden", *flags]
    command += ["-I", sysconfig.get_path("include"), "-o", str(binary), *map(str, sorted(FOLDER.glob("*.c")))]
    subprocess.run([*command, "-lm"], check=True, capture_output=True, timeout=_COMPILE_SECONDS)
    return binary


def load_kernel(binary: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_MODULE, binary)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _find_kernel() -> ModuleType | None:
    if os.environ.get(SWITCH):
        return None
    try:
        return importlib.import_module(_MODULE)
    except ImportError:
        return _compile_for_this_process() if (FOLDER / COMPILE_ON_IMPORT).exists() else None


def _compile_for_this_process() -> ModuleType | None:
    try:
        with tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
            return load_kernel(compile_kernel(Path(folder)))
    except (OSError, ImportError, subprocess.SubprocessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
        warn(
            "This worker checks JPEGs the slower way, with the same results: it could not build Shardsmith's C "
            "extension (%s). Give its image a C compiler and Python's headers.",
            said.partition("\n")[0] or error,
        )
        return None


KERNEL = _find_kernel()
