"""Recognising the layout of a detection dataset, and dividing it into pieces to list."""

import itertools
import logging
import re
from collections.abc import Iterator, Mapping

from shardsmith import storage
from shardsmith.core.samples import Fact, Listed
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.sources.boxes import coco, voc
from shardsmith.sources.boxes.finding import ImageIndex
from shardsmith.storage import trees

logger = logging.getLogger(__name__)

FORMAT = "format"  # a fact


def find_items(
    input: str,
    annotations: str | None,
    output: str,
    split: str | None,
    with_masks: bool,
    wanted: Mapping[str, int] | None,
) -> Iterator[Listed | voc.Pair]:
    if annotations and not annotations.lower().endswith(".xml") and storage.stat(annotations):
        name = annotations.rpartition("/")[2]
        if not split and re.search(r"(?<![a-z])(val|valid|validation|test)(?![a-z])", name.lower()):
            logger.warning("Writing %s as the split train. To name it otherwise, give --split.", name)
        yield Fact(FORMAT, "coco")
        yield from coco.list_coco(annotations, _index(input, output), split or "train", with_masks, wanted)
        return
    if annotations and not storage.is_folder(annotations) and not re.search(r"[*?[]|\.xml$", annotations):
        raise ShardsmithError(f"{annotations} does not exist. Check --annotations.")

    lists = {}
    xml_folder, image_folder = storage.join(input, "Annotations"), storage.join(input, "JPEGImages")
    if storage.is_folder(image_folder) and (annotations or storage.is_folder(xml_folder)):
        lists = voc.split_lists(input, split)
        input, annotations = image_folder, annotations or xml_folder
    entries = list(trees.open_tree(annotations or input, output).walk())
    if not any(voc.is_xml(key) for key, _ in entries):
        example = next((file.path for key, file in entries if re.search(r"(instances|coco).*\.json$", key)), "")
        raise UsageError(
            f"{annotations or input} holds no VOC XML files. Give --annotations a folder of them, or a COCO JSON "
            f"file{example and ' such as '}{example}."
        )
    if with_masks:
        raise UsageError("--masks needs COCO annotations: VOC's XML holds none.")
    yield Fact(FORMAT, "voc")
    yield from voc.find_pairs(entries, _index(input, output), split, lists)


def _index(path: str, output: str) -> ImageIndex:
    return ImageIndex(trees.open_tree(path, output), path)


def in_pieces(items: Iterator[Listed | voc.Pair], size: int = 500) -> Iterator[list[Listed | voc.Pair]]:
    while piece := list(itertools.islice(items, size)):
        yield piece
