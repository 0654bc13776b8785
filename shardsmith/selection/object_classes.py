"""`--classes` for objects, whose list may also be a label map or CVAT's labelmap.txt."""

import functools

from shardsmith.formats import label_map
from shardsmith.selection.class_lists import KeepObjects


class KeepListedObjects(KeepObjects):
    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return label_map.read_any(self.path, self.text_encoding)
