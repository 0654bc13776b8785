"""What the layouts of annotated images have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.sources.boxes.reading import Told
from shardsmith.sources.layouts import Layout
from shardsmith.storage import archives
from shardsmith.storage.trees import Input


@dataclass(frozen=True, kw_only=True)
class AnnotatedImages(Layout):
    input: Input
    annotations: str | None = None
    split: str | None = None
    with_masks: bool = False
    told: Told = Told()  # noqa: RUF009
    text_encoding: str | None = None
    read_elsewhere: Sequence[str] = ()  # files that other parts read, which may lie in the input

    def has_one_document(self) -> bool:
        """Says whether `annotations` is one file that describes all the images."""
        path = self.annotations
        return bool(path and not path.lower().endswith(".xml") and not archives.is_archive(path) and storage.stat(path))
