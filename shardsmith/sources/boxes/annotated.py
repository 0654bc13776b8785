"""Recognising the layout of a detection dataset, and dividing it into pieces to list."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.common.threads import batched
from shardsmith.core.objects import DIALECT, VOC
from shardsmith.core.parts import Source
from shardsmith.core.samples import Fact, Listed
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.sources.boxes import coco, voc
from shardsmith.sources.boxes.finding import ImageIndex
from shardsmith.storage import trees
from shardsmith.storage.trees import Input

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class AnnotatedImages(Source):
    input: Input
    annotations: str | None = None
    split: str | None = None
    with_masks: bool = False

    def pieces(self) -> Iterator[list[Listed | voc.Pair]]:
        path = self.annotations
        if path and not path.lower().endswith(".xml") and storage.stat(path):
            return batched(self._list_coco(path), 500)
        if path and not storage.is_folder(path) and not re.search(r"[*?[]|\.xml$", path):
            raise ShardsmithError(f"{path} does not exist. Check --annotations.")
        return batched(self._list_voc(), 500)

    def list_piece(self, piece: list[Listed | voc.Pair]) -> Iterator[Listed]:
        return (voc.list_pair(item) if isinstance(item, voc.Pair) else item for item in piece)

    def _list_coco(self, path: str) -> Iterator[Listed]:
        name = path.rpartition("/")[2]
        if not self.split and re.search(r"(?<![a-z])(val|valid|validation|test)(?![a-z])", name.lower()):
            logger.warning("Writing %s as the split train. To name it otherwise, give --split.", name)
        yield from coco.list_coco(path, self._index(self.input.path), self.split or "", self.with_masks)

    def _list_voc(self) -> Iterator[Listed | voc.Pair]:
        images, annotations, lists = self.input.path, self.annotations, {}
        xml_folder, image_folder = storage.join(images, "Annotations"), storage.join(images, "JPEGImages")
        if storage.is_folder(image_folder) and (annotations or storage.is_folder(xml_folder)):
            lists = voc.split_lists(images, self.split)
            images, annotations = image_folder, annotations or xml_folder
        entries = list(trees.open_tree(annotations or images, self.input.output).walk())
        if not any(voc.is_xml(key) for key, _ in entries):
            example = next((file.path for key, file in entries if re.search(r"(instances|coco).*\.json$", key)), "")
            raise UsageError(
                f"{annotations or images} holds no VOC XML files. Give --annotations a folder of them, or a COCO JSON "
                f"file{example and ' such as '}{example}."
            )
        if self.with_masks:
            raise UsageError("--masks needs COCO annotations: VOC's XML holds none.")
        yield Fact(DIALECT, VOC)
        yield from voc.find_pairs(entries, self._index(images), self.split, lists)

    def _index(self, path: str) -> ImageIndex:
        return ImageIndex(trees.open_tree(path, self.input.output), path)
