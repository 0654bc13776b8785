"""Reads the class list, and each validation image's synset from any of the files that publish it."""

import operator
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from shardsmith import storage, trees
from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits, matlab, tables, text_files
from shardsmith.sources.imagenet import columns, names
from shardsmith.storage import FileRef, archives, tar

GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
META = "meta.mat"
KNOWN_FILES = (
    "imagenet_2012_validation_synset_labels.txt",
    "synset_labels.txt",
    "LOC_val_solution.csv",
    "ILSVRC2012_devkit_t12.tar.gz",
    "ILSVRC2012_devkit_t12.tar",
    GROUND_TRUTH,
)
"""The files are in order of preference."""

ADVICE = "Give --validation_labels the list of synsets, the devkit or Kaggle's LOC_val_solution.csv."
_LIMIT = limits.IMAGENET_LABELS._replace(fix=ADVICE.rstrip("."))
_META_FIELDS = ("ILSVRC2012_ID", "WNID", "num_children")
_SYNSET_LINE = re.compile(r'"?(n[0-9]{8})"?(?:[\s,;:|]+(.*))?')


def read_synsets(path: str, encoding: str | None = None) -> dict[str, str]:
    """Gives each synset's text, which is the synset itself where the file has none, in sorted order."""
    texts: dict[str, str] = {}
    for position, (number, line) in enumerate(tables.read_name_lines(path, encoding=encoding)):
        if not (found := _SYNSET_LINE.fullmatch(line)):
            if position == 0 and not names.SYNSET.search(line):  # a heading
                continue
            raise ShardsmithError(
                f"Line {number} of {path} is {line[:60]!r}, not a synset such as n01440764 and its names."
            )
        if found[1] in texts:
            raise ShardsmithError(f"Line {number} of {path} repeats {found[1]}. --synsets takes each class once.")
        text = found[2] or found[1]
        texts[found[1]] = text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text
    if not texts:
        raise ShardsmithError(f"{path} names no synset. Write one a line, such as: n01440764 tench, Tinca tinca")
    return dict(sorted(texts.items()))


def read_given(path: str, encoding: str | None = None) -> dict[str, str]:
    """Gives synsets by image id, from a file or a folder that the user named."""
    if file := storage.stat(path):
        return read(file, list(_stat_all(path.rpartition("/")[0], (META, GROUND_TRUTH))), encoding)
    if not storage.is_folder(path):
        raise ShardsmithError(f"{path} does not exist. Check --validation_labels.")
    files = [file for folder in (path, storage.join(path, "data")) for file in storage.list_folder(folder)[0]]
    if not (file := best(files)):
        raise ShardsmithError(f"{path} holds no file of validation labels. {ADVICE}")
    return read(file, files, encoding)


def best(files: Sequence[FileRef]) -> FileRef | None:
    """Gives the best of the well-known files of labels among these."""
    return next((file for name in KNOWN_FILES for file in files if file.name == name), None)


def files_around(path: str) -> list[FileRef]:
    """Gives the well-known files beside an input, or at the top of Kaggle's download if the input is deep in it."""
    folder = storage.parent(path)
    folders = dict.fromkeys([folder, re.sub(r"/ILSVRC(/Data(/CLS-LOC)?)?$", "", folder)])
    in_devkit = [f"ILSVRC2012_devkit_t12/data/{name}" for name in (GROUND_TRUTH, META)]
    wanted = (*KNOWN_FILES, META, *in_devkit)
    return [file for folder in folders for file in _stat_all(folder, wanted)]


def _stat_all(folder: str, wanted: Iterable[str]) -> Iterator[FileRef]:
    return filter(None, (storage.stat(storage.join(folder, name)) for name in wanted))


def read(file: FileRef, neighbours: Sequence[FileRef], encoding: str | None) -> dict[str, str]:
    """Gives synsets by image id. The devkit's ids need a second file, from among the `neighbours`."""
    _LIMIT.check(file)
    if archives.is_archive(file.name):
        packed = _devkit_files(file)
        return _parse(f"{file.location}/{GROUND_TRUTH}", packed[GROUND_TRUTH], packed[META], None)
    folder = file.location.rpartition("/")[0]
    beside = {other.name: other for other in neighbours if other.location == f"{folder}/{other.name}"}
    if file.name == META:
        if GROUND_TRUTH not in beside:
            raise ShardsmithError(f"{file.location} holds no labels without {GROUND_TRUTH} beside it. {ADVICE}")
        file = beside[GROUND_TRUTH]
    return _parse(
        file.location,
        text_files.read(file, _LIMIT),
        _LIMIT.read(beside[META]) if META in beside else None,
        encoding,
    )


def _devkit_files(devkit: FileRef) -> dict[str, bytes]:
    """Reads the files that are needed from the devkit, which may be a compressed archive."""
    wanted = (GROUND_TRUTH, META)
    if (data := _LIMIT.read(devkit)).startswith(b"\x1f\x8b"):
        try:
            data = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, _LIMIT.most)
            members = tar.list_members(lambda offset, size: data[offset : offset + size], len(data))
        except (zlib.error, tar.BadTar) as error:
            raise archives.unreadable(devkit, str(error)) from None
        spans = {name.rpartition("/")[2]: (offset, offset + size) for name, offset, size in members}
        found = {name: data[slice(*spans[name])] for name in wanted if name in spans}
    else:
        files = [file for key, file in archives.list_members(devkit) if not trees.is_hidden(key)]
        found = {file.name: _LIMIT.read(file) for file in files if file.name in wanted}
    if missing := [name for name in wanted if name not in found]:
        raise ShardsmithError(f"{devkit.location} is not the devkit: it has no {missing[0]}. {ADVICE}")
    return found


def _parse(path: str, data: bytes, meta: bytes | None, encoding: str | None) -> dict[str, str]:
    lines = [(number, re.findall(r'[^\s,;|"]+', text)) for number, text in tables.read_lines(path, data, encoding)]
    lines = [(number, cells) for number, cells in lines if cells]
    is_kaggles = any(cell.lower() in columns.KAGGLE for _, cells in lines[:20] for cell in cells)
    if is_kaggles and (rows := columns.select(tables.read_rows(path, data, encoding), columns.KAGGLE)):
        return _parse_table(path, [(number, [image, *text.split()]) for number, (image, text) in rows])
    if any(len(cells) > 1 and names.is_synset(cells[1]) for _, cells in lines):
        return _parse_table(path, lines)
    if lines and all(len(cells) == 2 and cells[1].isdecimal() for _, cells in lines[1:] or lines):
        raise ShardsmithError(
            f"{path} pairs images with class numbers, and does not say which synset a number is. {ADVICE}"
        )
    if not lines:
        raise ShardsmithError(f"{path} is empty. {ADVICE}")

    synsets: Mapping[str, str] = {}
    if lines[0][1][0].isdecimal():
        if meta is None:
            raise ShardsmithError(f"{path} holds the devkit's ids, which need its {META} in the same folder. {ADVICE}")
        synsets = _devkit_synsets(path, meta)
    # Line n is image n, so a gap would shift every later label. Doubled line ends leave a gap everywhere.
    first, step = lines[0][0], 2 if len(lines) > 2 and lines[-1][0] - lines[0][0] == 2 * (len(lines) - 1) else 1
    labels = {}
    for position, (number, cells) in enumerate(lines):
        if number != first + position * step:
            raise ShardsmithError(f"Line {number - 1} of {path} is blank, but each line is one image's label. Mend it.")
        synset = synsets.get(cells[0], cells[0])
        if len(cells) > 1 or not names.is_synset(synset):
            expected = f"the id of a class in {META}" if synsets else "a synset"
            raise ShardsmithError(f"Line {number} of {path} is {' '.join(cells)[:60]!r}, not {expected}. {ADVICE}")
        labels[names.validation_id(position + 1)] = synset
    return labels


def _parse_table(path: str, lines: Sequence[tuple[int, list[str]]]) -> dict[str, str]:
    """Reads rows of an image and its synset, in any order. Kaggle's go on with boxes."""
    labels: dict[str, str] = {}
    for number, cells in lines:
        if len(cells) > 1 and names.is_synset(cells[1]):
            if labels.setdefault(names.image_id(cells[0]), cells[1]) != cells[1]:
                raise ShardsmithError(f"Line {number} of {path} gives {cells[0]} a second label. Remove one of them.")
        elif labels or any(map(names.is_synset, cells)) or names.validation_number(cells[0]):  # or it is a heading
            raise ShardsmithError(f"Line {number} of {path} is {' '.join(cells)[:60]!r}, not an image and its synset.")
    return labels


def _devkit_synsets(path: str, meta: bytes) -> dict[str, str]:
    """Gives the synsets by the devkit's id, which is not the label: its classes are in another order."""
    header, *rows = matlab.cells_of(meta) or [()]
    if missing := [name for name in _META_FIELDS if name not in header]:
        raise ShardsmithError(f"The {META} beside {path} is not the devkit's: it has no {missing[0]}. {ADVICE}")
    chosen = map(operator.itemgetter(*map(header.index, _META_FIELDS)), rows)
    return {id: synset for id, synset, children in chosen if children == "0"}
