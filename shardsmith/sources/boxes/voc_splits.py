"""Decides which splits each VOC file belongs to: by the lists in ImageSets, or by its folder."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from shardsmith.common.alerts import warn
from shardsmith.common.names import same_split, split_named, split_order, splits_among
from shardsmith.common.text import counted
from shardsmith.core.splitting import check_wanted, is_held_out, keep_held_out
from shardsmith.formats import limits, tables, text_files
from shardsmith.samples import Rejection
from shardsmith.sources.image_index import clean_name, stem, without_roles
from shardsmith.storage import FileRef
from shardsmith.trees import Entry

_LIST = re.compile(r"(.*/|)ImageSets/(Main/)?([^/.][^/]*)\.txt", re.IGNORECASE)
_LIST_OF_CLASS = re.compile(r"(.+)[-_]([A-Za-z]+)")
Lists = dict[str, FileRef]  # of one tree, by their names


@dataclass
class Membership:
    splits: dict[str, list[str]]  # of each XML file; none if it is left out, and "" if the input does not say
    origin: str = ""  # what gave them, for the user
    missing: list[Rejection] = field(default_factory=list)


def find_lists(entries: Iterable[Entry]) -> dict[str, Lists]:
    """Gives the lists of every tree in the input, by what the keys of that tree start with.

    Those that lie in ImageSets itself count only in a tree that has none in ImageSets/Main.
    """
    in_main: dict[str, Lists] = defaultdict(dict)
    loose: dict[str, Lists] = defaultdict(dict)
    for key, file in entries:
        if match := _LIST.fullmatch(key):
            (in_main if match[2] else loose)[match[1]][match[3]] = file
    return {**loose, **in_main}


def assign(names: Collection[str], lists: Mapping[str, Lists], split: str | None, encoding: str | None) -> Membership:
    """Gives each XML file's splits, by the lists or else by its folder.

    `lists` are by what the names of the XML files that they speak of start with.
    """
    followed = {start: chosen for start, own in lists.items() if (chosen := _choose_lists(own, split))}
    if not followed:
        return by_folder(names, split, "XML file", ".xml")
    splits = {name: [] if name.startswith(tuple(followed)) else [split or ""] for name in names}
    folders = (file.location.split("/")[-2].lower() for start in followed for file in lists[start].values())
    membership = Membership(splits, "the lists in ImageSets" + ("/Main" if "main" in folders else ""))
    for start, chosen in followed.items():
        for own, files in chosen.items():
            is_wanted = split in (None, own)
            if not (members := _members(files, start, names, encoding)) and is_wanted:
                warn("%s is empty, so it gives %s no images.", files[0].location, own)
            for name, (file, line) in members.items():
                if name in splits:
                    splits[name].append(own)
                elif is_wanted:
                    detail = f"line {line}: there is no {name}.xml"
                    membership.missing.append(Rejection(file.location, "missing_annotation", detail, own))
    kept = keep_held_out(splits)
    membership.splits = {name: [each for each in own if split in (None, each)] for name, own in kept.items()}
    return membership


def _choose_lists(lists: Lists, split: str | None) -> dict[str, list[FileRef]]:
    """Gives the lists to read, by split. Train alone needs the held-out ones too, to leave their images out."""
    named = {split_named(name) or name: [file] for name, file in sorted(lists.items(), reverse=True)}
    named = _lists_of_classes(lists, are_alone=not any(map(split_named, lists))) | named
    if "trainval" in named and "train" not in named and "validation" not in named:
        named["train"] = named["trainval"]
    usual = {name: named[name] for name in sorted(named, key=split_order) if split_named(name) and name != "trainval"}
    if split is None:
        return usual
    if files := named.get(split_named(split) or split):
        return {split: files} | {name: usual[name] for name in usual if split == "train" and is_held_out(name)}
    if usual:
        check_wanted(split, usual)
    return {}


def _lists_of_classes(lists: Lists, are_alone: bool) -> dict[str, list[FileRef]]:
    """Gives lists such as cat_train.txt by split. VoTT writes no others, and some copies of VOC have no others.

    Beside the splits' own lists, or for one split only, such a name may as well be a subset's, as small_val.txt is.
    """
    found, vocs = defaultdict(list), {}
    for name, file in sorted(lists.items()):
        if (match := _LIST_OF_CLASS.fullmatch(name)) and (split := split_named(match[2])):
            found[split].append(file)
            if match[1] == "aeroplane":  # it names every image of its split
                vocs[split] = [file]
    return vocs or (found if are_alone and len(found) > 1 else {})


def _members(
    files: Iterable[FileRef], start: str, names: Collection[str], encoding: str | None
) -> dict[str, tuple[FileRef, int]]:
    """Gives each id and its first line. A class's list has 1, 0 or -1 after the id, and some people list the images."""
    members: dict[str, tuple[FileRef, int]] = {}
    for file in files:
        for line, text in tables.read_lines(file.location, text_files.read(file, limits.LIST), encoding):
            first = clean_name(re.sub(r"\s(-1|0|1)$", "", text).rstrip())
            spellings = [start + name for name in (clean_name(text), first, stem(first), stem(first).split("/")[-1])]
            members.setdefault(next((name for name in spellings if name in names), start + first), (file, line))
    return members


def by_folder(names: Collection[str], split: str | None, noun: str, extension: str = "") -> Membership:
    """Gives each file the split of its outermost folder, looking inside any folder that wraps all the files."""
    folders = {name: without_roles(name).split("/")[:-1] for name in names}
    for depth in itertools.count():
        own = {name: "".join(steps[depth : depth + 1]) for name, steps in folders.items()}
        named = splits_among(set(own.values()))
        found = sorted(set(named.values()), key=split_order)
        strays = [name for name, folder in own.items() if folder not in named]
        if len(found) > 1 or (found and not strays and not split):
            break
        if len(set(own.values())) != 1 or not all(own.values()):
            return Membership({name: [split or ""] for name in names})
    check_wanted(split, found)
    if strays:
        files = counted(len(strays), noun)
        warn("Skipping %s outside the folders of the splits; the first is %s.", files, min(strays) + extension)
    wanted = {folder: [split or each] for folder, each in named.items() if same_split(split or each, each)}
    return Membership({name: wanted.get(folder, []) for name, folder in own.items()}, "their folders")
