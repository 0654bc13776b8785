"""Reads captions in NAME.txt beside each image."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.core.columns import CAPTION, Wanted
from shardsmith.core.statistics import understood
from shardsmith.errors import Unusable
from shardsmith.formats import limits
from shardsmith.formats.text_files import read_or_reject
from shardsmith.samples import Ignored, Listed, Rejection, Sample
from shardsmith.sources.columns import with_columns
from shardsmith.storage import FileRef

_EXTENSIONS = ("txt", "caption")


@dataclass(frozen=True)
class Captions:
    wanted: Wanted
    text_encoding: str | None = None

    @classmethod
    def of(cls, wanted: Wanted | None, text_encoding: str | None) -> "Captions | None":
        return cls(wanted, text_encoding) if wanted and wanted.pick([CAPTION]) else None

    def add_to(self, listed: Iterable[Listed], files: Iterable[FileRef]) -> Iterator[Listed]:
        """Passes on the listing of `files`, in which each caption that is read counts as an ignored file."""
        listed = list(listed)
        samples = [item for item in listed if isinstance(item, Sample)]
        texts = caption_files((sample.location for sample in samples), files)
        captions, read = self.read_all(texts), {file.location for file in texts.values()}
        for item in listed:
            if not isinstance(item, Sample):
                yield item._replace(path="") if isinstance(item, Ignored) and item.path in read else item
        if texts:
            yield understood("The captions are in text files beside the images.")
        rows = []
        for sample in samples:
            if isinstance(caption := captions.get(path := sample.location, {}), Unusable):
                yield Rejection(path, caption.reason, caption.detail, sample.split)
            else:
                where = texts[path].location if path in texts else f"{sample.key}, with no .txt file,"
                rows.append((sample, where, caption))
        yield from with_columns(self.wanted, rows)

    def read_all(self, texts: Mapping[str, FileRef]) -> dict[str, dict[str, str] | Unusable]:
        """Gives, in the place of each file, its text under the column's name."""
        names = list(self.wanted.pick([CAPTION]))

        def read(file: FileRef) -> dict[str, str] | Unusable:
            try:
                return dict.fromkeys(names, self.read(file))
            except Unusable as fault:
                return fault

        threads = storage.threads_for(next(iter(texts.values())).path) if texts else 1
        return dict(zip(texts, ordered_map(read, texts.values(), threads), strict=True))

    def read(self, file: FileRef) -> str:
        """Gives a file's text, with plain line ends and no blanks round it. Raises Unusable."""
        text = read_or_reject(file, limits.CAPTION, self.text_encoding, "bad_caption")
        if "\0" in text:
            raise Unusable("bad_caption", f"{file.location} is not text: it has a zero byte")
        return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def are_words(text: str) -> bool:
    """Tells a caption from coordinates or markup."""
    return sum(map(str.isalpha, text)) > 2 * sum(map(str.isdigit, text)) and not text.startswith("<")


def caption_files(images: Iterable[str], files: Iterable[FileRef]) -> dict[str, FileRef]:
    """Gives the caption's file of each image that has one: for `a.jpg` it is `a.jpg.txt`, `a.txt` or `a.caption`."""
    named = [(file.location.rpartition("."), file) for file in files]
    texts = {stem: file for kind in _EXTENSIONS[::-1] for (stem, _, ending), file in named if ending.lower() == kind}
    return {image: file for image in images if (file := texts.get(image) or texts.get(image.rpartition(".")[0]))}
