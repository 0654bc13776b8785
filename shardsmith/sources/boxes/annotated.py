"""Holds what the layouts of annotated images have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardsmith import storage
from shardsmith.common.threads import batched
from shardsmith.core.columns import Wanted
from shardsmith.core.objects import Annotation
from shardsmith.errors import UsageError
from shardsmith.sources.boxes.download import Download, download_of
from shardsmith.sources.boxes.reading import Told
from shardsmith.sources.layouts import InputLayout, Item
from shardsmith.storage import FileRef, archives
from shardsmith.trees import Input, Tree

PIECE = 500  # images

Labelled = tuple[Annotation, list[str]]  # with the class of each object
Read = Callable[[Any, str], Labelled]
"""Reads what is written about an image, given the image's key. It raises Unusable, and is pickled to the workers."""


@dataclass(frozen=True, kw_only=True)
class AnnotatedImages(InputLayout):
    input: Input
    annotations: str | None = None
    split: str | None = None
    with_masks: bool = False
    with_keypoints: bool = False
    told: Told = Told()  # noqa: RUF009
    text_encoding: str | None = None
    classes: str | None = None  # the file of `--classes`
    wanted: Wanted | None = None  # further columns
    read_elsewhere: Sequence[str] = ()  # files that other parts read, which may lie in the input

    @property
    def where(self) -> str:
        return self.annotations or self.input.path

    @cached_property
    def one_file(self) -> FileRef | None:
        """Gives the file that `annotations` names, unless that is a folder, an archive or a glob."""
        return storage.stat(self.annotations) if self.annotations and not archives.is_archive(self.where) else None

    def pieces(self, root: Tree) -> Iterable[Any]:
        return batched(self.list_download(download_of(root, self.input)), PIECE)

    def list_download(self, download: Download) -> Iterator[Item]:
        raise NotImplementedError

    def refuse_shapes(self, holder: str, masks: bool = True) -> None:
        """Raises if the flags ask for keypoints, or for `masks`, which the format does not have."""
        if self.with_keypoints:
            raise UsageError(f"--keypoints needs COCO, YOLO or CVAT annotations that have them: {holder} holds none.")
        if masks and self.with_masks:
            raise UsageError(f"--masks needs COCO, YOLO, CVAT or LabelMe annotations: {holder} holds none.")
