"""Finds the side files that may name an input's images, from a few listings and the start of each file."""

import glob
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from shardsmith import storage
from shardsmith.common.names import META, split_in_name, split_named
from shardsmith.common.threads import ordered_map
from shardsmith.core.unread import kind_of_data
from shardsmith.formats import matlab, text_files
from shardsmith.images import EXTENSIONS
from shardsmith.sources.folders import names
from shardsmith.sources.folders.explored import Explored
from shardsmith.sources.image_index import stem
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, is_image

NONE = "none"  # as `--side_files`
TABLES = (".csv", ".tsv", ".txt", ".jsonl")
IMAGE_NAME = re.compile(rf"\.({'|'.join(sorted(EXTENSIONS))})\b", re.IGNORECASE)
WORD = re.compile(r"[^\s,;|\"'<>]+")
_DEEPEST, _MOST_FOLDERS, _MOST_OF_A_TYPE = 5, 12, 100  # more files of a type in one folder each speak of one image
_BYTES_SAMPLED, _MOST_OFFERED = 4 << 20, 3
_SPLIT_WORD = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?", re.IGNORECASE)
_HOLDS_LISTS = re.compile(r"meta(data)?|(.*[-_ ])?(lists?|splits?|partitions?)", re.IGNORECASE)
_NO_ANNOTATIONS = re.compile(r"submission|md5|sha(1|256)|checksum|credits|attribution", re.IGNORECASE)
_OF_CLASSES = re.compile(r"_?(class(es)?|categories|synsets?|label)[-_ ]?(names?|map|list)?", re.IGNORECASE)
_OF_SPLITS = re.compile(r"(?<![a-z])((data)?split|partition)", re.IGNORECASE)
_ID_HEADING = re.compile(r"\s*.*(image|img|file|\bid\b)", re.IGNORECASE)


def split_of_list(name: str) -> str | None:
    """Gives the split that a list is named after, as `TrainImages.txt`, `testlist01.txt` and `trainval.txt` are."""
    plain = re.sub("(?i)list", " ", stem(name))
    words = filter(None, map(split_named, re.split(r"[-_ ]", plain)))
    return (
        split_in_name(plain)
        or split_named(re.sub(r"[-_ ]", "", plain))
        or ("trainval" if [*words] == ["trainval"] else None)
    )


def is_about_splits(name: str) -> bool:
    return bool(_OF_SPLITS.search(name))


def speaks_of_splits(file: FileRef) -> bool:
    return bool(split_of_list(file.name)) or is_about_splits(file.name)


def only(files: Iterable[FileRef]) -> dict[str, str]:
    """Gives the flag by which these side files are read, and no others."""
    patterns = (glob.escape(file.name).replace(",", "?") for file in files)
    return {"side_files": ",".join(dict.fromkeys(patterns)) or NONE}


def one_family_each(rivals: Sequence[FileRef], files: Sequence[FileRef]) -> dict[str, dict[str, str]]:
    """Offers each rival with the files whose names differ from its own only in the split, or else the splits'."""
    choices = {}
    for rival in {_SPLIT_WORD.sub("", file.name): file for file in rivals}.values():
        family = [file for file in files if _SPLIT_WORD.sub("", file.name) == _SPLIT_WORD.sub("", rival.name)]
        if not any(map(speaks_of_splits, family)):
            family += [file for file in files if speaks_of_splits(file) and file not in rivals]
        choices[f"go by {rival.name}"] = only(family)
    return dict(itertools.islice(choices.items(), _MOST_OFFERED))


def is_matlab(file: FileRef) -> bool:
    return file.name.lower().endswith(".mat")


def text_of(file: FileRef) -> str:
    """Gives enough of a side file's start to look for names in."""
    if is_matlab(file):
        return matlab.inflated(matlab.read(file))[:_BYTES_SAMPLED].replace(b"\0", b"").decode(errors="ignore")
    return text_files.start_of(file, _BYTES_SAMPLED)


class SideFileSearch:
    """Looks at the top, in the splits' folders and in folders without images. It does so once, and when it is asked."""

    def __init__(self, root: Explored) -> None:
        self.root = root

    @cached_property
    def _folders(self) -> list[Explored]:
        levels = [[self.root]]
        for _ in range(_DEEPEST - 1):
            levels.append([below for folder in levels[-1] for below in _folders_to_search(folder)])
        return list(itertools.chain(*levels))

    @cached_property
    def _sampled(self) -> list[Entry]:
        """Gives the first files of the input and its splits. Without side files so far, one folder of each will do."""
        tops = [self.root, *(folder.folders[name] for folder in self._folders for name in folder.named_splits)]
        firsts = [next(iter(top.image_folders(1)), top) for top in tops]
        has_files = any(_by_type(folder.files) for folder in self._folders)
        return [entry for top in dict.fromkeys([*firsts, *tops] if has_files else firsts) for entry in top.first_files]

    @cached_property
    def _stems(self) -> set[str]:
        return {stem(file.name) for key, file in self._sampled if is_image(key)}

    def _is_namesake(self, file: FileRef) -> bool:
        return stem(file.name) in self._stems or stem(stem(file.name)) in self._stems

    @cached_property
    def candidates(self) -> list[FileRef]:
        """Gives the files that may speak of many images."""
        found = []
        for folder in self._folders:
            for files in _by_type(folder.files):
                images = {stem(file.name) for key, file in folder.files if is_image(key)}
                listings = (file for file in files if len(files) <= _MOST_OF_A_TYPE or split_named(stem(file.name)))
                found += [file for file in listings if stem(file.name) not in images and not self._is_namesake(file)]
        return sorted(found, key=lambda file: file.location)

    @cached_property
    def suspects(self) -> list[FileRef]:
        """Gives those of the candidates that seem to name images. Only they are worth an index of all the images."""
        files = self.candidates if self.candidates and self.root.holds_images else []
        verdicts = ordered_map(self._is_suspect, files, storage.threads_for(files[0].path)) if files else ()
        return list(itertools.compress(files, verdicts))

    def _is_suspect(self, file: FileRef) -> bool:
        if _OF_CLASSES.fullmatch(stem(file.name)):
            return False
        if speaks_of_splits(file) or IMAGE_NAME.search(start := text_of(file)):
            return True
        words = self._stems.intersection(WORD.findall(re.sub(r"[/\\]", " ", start)))
        return any(len(word) > 4 or not word.isdecimal() or _ID_HEADING.match(start[:500]) for word in words)

    def of_single_images(self) -> Iterator[FileRef]:
        """Yields one file of each type and folder, where such files are named after the images and are no strays."""
        folders = defaultdict[str, dict[str, FileRef]](dict)
        for key, file in (*self._sampled, *(entry for folder in self._folders for entry in folder.files)):
            folders[key.rpartition("/")[0]][key] = file
        for entries in folders.values():
            for files in _by_type(list(entries.items())):
                named = list(filter(self._is_namesake, files))
                yield from named[:1] if 2 * len(named) > sum(map(is_image, entries)) else ()


def _by_type(entries: Sequence[Entry]) -> list[list[FileRef]]:
    found = defaultdict(list)
    for key, file in entries:
        is_of_kind = key.lower().endswith((*TABLES, ".json", ".xml", ".mat"))
        if is_of_kind and file.size > 0 and kind_of_data(key) and not _NO_ANNOTATIONS.search(file.name):
            found[key.rpartition(".")[2].lower()].append(file)
    return list(found.values())


def _folders_to_search(parent: Explored) -> Iterator[Explored]:
    folders = {name: folder for name, folder in parent.visible.items() if name not in (META, "ImageSets")}
    for name, folder in folders.items():
        if any(map(names.says_annotations, (name, parent.name))) and folder.starts_with_image:
            continue  # it holds masks, which may be millions
        is_telling = name in parent.named_splits or names.says_annotations(name) or _HOLDS_LISTS.fullmatch(name)
        if is_telling or (len(folders) <= _MOST_FOLDERS and (not folder.holds_images or folder is parent.sole_folder)):
            yield folder


def search(root: Explored) -> SideFileSearch:
    root.search = root.search or SideFileSearch(root)
    return root.search
