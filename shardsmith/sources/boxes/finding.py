"""Finding the image that an annotation means."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator

from shardsmith.core.samples import Ignored, Listed, Skipped
from shardsmith.errors import Unusable
from shardsmith.storage import trees
from shardsmith.storage.trees import Tree

logger = logging.getLogger(__name__)


def clean_name(name: str) -> str:
    """With forward slashes, and without the steps that say nothing of where the file is now."""
    return "/".join(step for step in name.strip().replace("\\", "/").split("/") if step not in ("", ".", ".."))


def stem(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + (base.rpartition(".")[0] or base)


def _folded(name: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", name).casefold()


class ImageIndex:
    def __init__(self, tree: Tree, path: str) -> None:
        self.path = path
        entries = list(tree.walk())
        self.files = {key: file for key, file in entries if trees.is_image(key)}
        self._others = {file.path for key, file in entries if key not in self.files}
        self._by_stem: dict[str, list[str]] = defaultdict(list)

    def candidates(self, name: str, any_extension: bool = False) -> list[str]:
        """The images whose paths end with `name`, or with which `name` ends. The closest ones only."""
        if name in self.files:
            return [name]
        if not self._by_stem:
            for key in self.files:
                self._by_stem[_folded(stem(key).rpartition("/")[2])].append(key)
        wanted = name if any_extension else stem(name)
        keys = self._by_stem.get(_folded(wanted.rpartition("/")[2]), [])
        ranks = {key: _closeness(name, stem(key) if any_extension else key) for key in keys}
        best = max(ranks.values(), default=_UNRELATED)
        return [] if best == _UNRELATED else sorted(key for key in keys if ranks[key] == best)

    def find(self, name: str) -> str:
        keys = self.candidates(name) or self.candidates(name, any_extension=True)
        if not keys:
            raise Unusable("missing_image", f"there is no image {name!r} in {self.path}")
        if len(keys) > 1:
            raise Unusable("ambiguous_image", f"{name!r} could be {keys[0]} or {keys[1]} in {self.path}")
        return keys[0]

    def leftovers(self, used: Collection[str], annotation_paths: Collection[str] = ()) -> Iterator[Listed]:
        """Accounts for the files that no annotation speaks of."""
        if unused := sorted(self.files.keys() - used):
            logger.warning("Skipping %d images that have no annotation; the first is %s.", len(unused), unused[0])
        yield Skipped(len(unused))
        yield Ignored(len(self._others.difference(annotation_paths)))


_UNRELATED = (0, False, False)


def _closeness(name: str, key: str) -> tuple[int, bool, bool]:
    """How many steps two paths share, if one is the end of the other; then whether they are equally long and spelt."""
    shorter, longer = sorted((f"/{name}", f"/{key}"), key=lambda path: path.count("/"))
    if not _folded(longer).endswith(_folded(shorter)):
        return _UNRELATED
    return shorter.count("/"), shorter.count("/") == longer.count("/"), longer.endswith(shorter)
