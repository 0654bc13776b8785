"""Handles what is particular to Open Images' tables: they list millions of images, and give classes as codes."""

import logging
import re
from functools import partial

from shardsmith import storage, trees
from shardsmith.common.text import counted
from shardsmith.formats import limits, tables, text_files
from shardsmith.sources.boxes.download import Download, open_file
from shardsmith.sources.image_index import ImageIndex, stem
from shardsmith.storage import FileRef

logger = logging.getLogger(__name__)

_START = re.compile(r"ImageID,(Source,)?LabelName,[ -~]*\s+[0-9a-f]+,(\w*,)?/[mg]/")
_NAMES_FILE = re.compile(r"(.*-)?class-descriptions.*\.csv|classes\.csv")


def is_table(start: str) -> bool:
    """Says whether a table that starts so is one of Open Images' own, and not only in their form."""
    return bool(_START.match(start))


def rows_of(images: ImageIndex, file: FileRef) -> bytes:
    """Gives the table with the rows of absent images left blank. Only the others count towards its limit."""
    wanted = {stem(key).rpartition("/")[2].encode("utf-8", "replace") for key in images.files}
    kept, absent = bytearray(), 0
    with open_file(file) as stream:
        lines = iter(partial(stream.readline, limits.LINE.most + 1), b"")
        for number, line in enumerate(lines, 1):
            if len(line) > limits.LINE.most:
                raise limits.LINE.refusal(f"Line {number} of {file.location}")
            if number == 1 or line.partition(b",")[0] in wanted:
                kept += line
                if len(kept) - absent > limits.BOX_TABLE.most:
                    raise limits.BOX_TABLE.refusal(file.location)
            else:
                kept += b"\n"
                absent += 1
    if absent:
        logger.info("Passing over %s of %s, whose images are not in the input.", counted(absent, "row"), file.location)
    return bytes(kept)


def names_file(table: FileRef, download: Download, annotations: str | None) -> FileRef | None:
    """Finds the classes' names among the annotations, in the input, or beside the table."""
    files = [file for key, file in (*download.notes(annotations), *download.files) if not trees.is_hidden(key)]
    files += storage.list_folder(storage.parent(table.path))[0]
    return next((file for file in files if _NAMES_FILE.fullmatch(file.name)), None)


def class_names(file: FileRef, encoding: str | None) -> dict[str, str]:
    """Gives each code's name. A second class of one name is called `name (code)`."""
    codes: dict[str, str] = {}
    for _, (code, *rest) in tables.read_rows(file.location, text_files.read(file, limits.CLASS_LIST), encoding):
        if rest and rest[0]:
            codes[f"{rest[0]} ({code})" if rest[0] in codes else rest[0]] = code
    return {code: name for name, code in codes.items()}
