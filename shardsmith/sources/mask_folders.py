"""Finding images and their masks: a VOC tree, or `images/` and `masks/`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith import images, storage
from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.common.threads import batched
from shardsmith.core.parts import Source
from shardsmith.core.samples import Ignored, Listed, Rejection, Sample, Skipped
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import split_name
from shardsmith.formats import colour_tables, tables
from shardsmith.sources import pairing
from shardsmith.sources.pairing import Match
from shardsmith.storage import FileRef
from shardsmith.storage.trees import Input, Tree, is_hidden, is_image

logger = logging.getLogger(__name__)

_VOC_IMAGES, _VOC_MASKS = "JPEGImages", "SegmentationClass"


@dataclass(frozen=True, kw_only=True)
class MaskFolders(Source):
    """A sample's files are its image and its mask. Its `extra` is its position and the packed colour table."""

    input: Input
    mask_folder: str | None = None
    lists: Sequence[str] | None = None
    colour_table: str | None = None
    keeps_order: bool = False  # otherwise a position would only spoil the reuse of shards

    def pieces(self) -> Iterator[list[Listed]]:
        colours = colour_tables.read_colour_table(self.colour_table) if self.colour_table else None
        listed = (
            item._replace(extra=(item.extra * self.keeps_order, colours)) if isinstance(item, Sample) else item
            for item in _list_pairs(self.input.open(), Choices(self.input.path, self.mask_folder, self.lists))
        )
        return batched(listed, pairing.PIECE)


class Choices(NamedTuple):
    path: str
    mask_folder: str | None
    lists: Sequence[str] | None


def _list_pairs(root: Tree, choices: Choices) -> Iterator[Listed]:
    _, folders = root.children()
    if _VOC_IMAGES in folders:
        yield from _list_voc(folders, 1, choices)
        return
    if choices.lists and "images" in folders:
        raise UsageError(f"--lists is for a VOC tree, and {choices.path} has no {_VOC_IMAGES}/.")
    masks = choices.mask_folder or "masks"
    if "images" in folders:
        yield from _list_folders(_both(folders, "images", masks, choices.path), choices)
        return
    below = {name: tree.children()[1] for name, tree in folders.items() if not is_hidden(name)}
    years = [name for name in below if _VOC_IMAGES in below[name]]
    splits = {name: found for name, found in below.items() if name.lower() in SPLIT_ALIASES and "images" in found}
    if len(years) == 1:
        yield from _list_voc(below[years[0]], 2, choices._replace(path=f"{choices.path}/{years[0]}"))
    elif years:
        raise ShardsmithError(f"{choices.path} holds several VOC trees ({', '.join(years)}). Give one as --input.")
    elif splits:
        pairs = {
            name: {side: found[side] for side in ("images", masks) if side in found} for name, found in splits.items()
        }
        yield from _list_splits(pairs, masks, choices)
    else:
        raise ShardsmithError(
            f"{choices.path} has neither {_VOC_IMAGES}/ and {_VOC_MASKS}/ nor images/ and {masks}/. Check --input."
        )


def _both(folders: Mapping[str, Tree], first: str, second: str, path: str) -> dict[str, Tree]:
    if second not in folders:
        raise ShardsmithError(f"{path} has {first}/ but no {second}/. Name the masks' folder with --mask_folder.")
    return {first: folders[first], second: folders[second]}


def _match(pair: Mapping[str, Tree | None], depth: int) -> tuple[list[Match], int]:
    listed = {
        name: pairing.list_images(tree, depth, images.EXTENSIONS) if tree else ([], 0) for name, tree in pair.items()
    }
    matches = pairing.by_name({name: entries for name, (entries, _) in listed.items()})
    return matches, sum(others for _, others in listed.values())


def _outcome(match: Match, split: str, position: int) -> Sample | Rejection:
    return Sample(match.name, split, match.refs, extra=position) if match.is_whole else match.rejection(split)


def _list_folders(pair: Mapping[str, Tree], choices: Choices) -> Iterator[Listed]:
    """`images/**` and `masks/**`, or `images/<split>/**` and `masks/<split>/**`."""
    children = {side: tree.children() for side, tree in pair.items()}
    names = [name for name in children["images"][1] if not is_hidden(name)]
    if not names or not all(name.lower() in SPLIT_ALIASES for name in names):
        matches, others = _match(pair, 1)
        yield Ignored(others)
        yield from (_outcome(match, "", position) for position, match in enumerate(matches))
        return
    pairs: dict[str, dict[str, Tree]] = {}
    for side, (files, folders) in children.items():
        strays = [*files, *(entry for name in folders if name not in names for entry in folders[name].walk())]
        for key, file in strays:
            outside = Rejection(file.location, "no_split", "it is outside the split folders of images/")
            yield outside if is_image(key) else Ignored()
        for name in names:
            if name in folders:
                pairs.setdefault(name, {})[side] = folders[name]
    yield from _list_splits(pairs, list(pair)[1], choices)


def _list_splits(pairs: Mapping[str, Mapping[str, Tree]], masks: str, choices: Choices) -> Iterator[Listed]:
    if choices.lists:
        raise UsageError(f"{choices.path} has split folders already ({', '.join(pairs)}). Drop --lists.")
    if len({SPLIT_ALIASES[name.lower()] for name in pairs}) < len(pairs):
        raise ShardsmithError(f"{choices.path} has two folders for one split ({', '.join(pairs)}). Merge them.")
    if not any(masks in pair for pair in pairs.values()):
        raise ShardsmithError(f"No split of {choices.path} has {masks}/. Name the masks' folder with --mask_folder.")
    for name, pair in pairs.items():
        split = SPLIT_ALIASES[name.lower()]
        matches, others = _match({"images": pair["images"], masks: pair.get(masks)}, 2)
        yield Ignored(others, split)
        if split == "test" and masks not in pair:
            logger.warning("Skipping the %d images of %s, which has no masks.", len(matches), name)
            yield Skipped(len(matches), split)
        else:
            yield from (_outcome(match, split, position) for position, match in enumerate(matches))


def _list_voc(folders: Mapping[str, Tree], depth: int, choices: Choices) -> Iterator[Listed]:
    masks = choices.mask_folder or _VOC_MASKS
    matches, others = _match(_both(folders, _VOC_IMAGES, masks, choices.path), depth)
    yield Ignored(others)
    lists = _chosen_lists(folders, choices)
    if not lists:
        for position, match in enumerate(matches):
            yield _outcome(match, "", position) if match.files[masks] else Skipped()
        return

    by_id = {pairing.stem(match.name): match for match in matches}
    unlisted = set(by_id)
    for split, file in lists.items():
        lines = tables.read_lines(file.location, storage.read(file))
        ids = [_listed_id(line.text, by_id) for line in lines]
        if (
            split == "test"
            and not choices.lists
            and not any(name in by_id and by_id[name].files[masks] for name in ids)
        ):
            logger.warning("Leaving out %s, because none of its images has a mask.", file.location)
            continue
        first_lines: dict[str, int] = {}
        for position, (name, line) in enumerate(zip(ids, lines, strict=True)):
            if first_lines.setdefault(name, line.number) != line.number:
                detail = f"line {line.number} repeats {name} from line {first_lines[name]}"
                yield Rejection(file.location, "repeated", detail, split)
            elif name in by_id:
                yield _outcome(by_id[name], split, position)
            else:
                detail = f"line {line.number} of {file.name} names it, but it has no image and no mask"
                yield Rejection(f"{choices.path}/{_VOC_IMAGES}/{name}", "missing", detail, split)
        unlisted -= set(ids)
    yield Skipped(len(unlisted))


def _listed_id(text: str, known: Mapping[str, Match]) -> str:
    """An id, a file's name, or the path of an image followed by its mask's."""
    first = text.split()[0].replace("\\", "/")
    spellings = (f"{text}.", text, f"{first}.", first.rpartition(f"{_VOC_IMAGES}/")[2])
    return next((name for name in map(pairing.stem, spellings) if name in known), text)


def _chosen_lists(folders: Mapping[str, Tree], choices: Choices) -> dict[str, FileRef]:
    """Each split's list. `trainval` repeats the others, so it is read only if it is asked for or is alone."""
    sets = folders["ImageSets"].children()[1] if "ImageSets" in folders else {}
    files = [file for _, file in sets["Segmentation"].children()[0]] if "Segmentation" in sets else []
    found = {file.name[:-4]: file for file in files if file.name.endswith(".txt") and not is_hidden(file.name)}
    where = f"{choices.path}/ImageSets/Segmentation"
    if missing := [name for name in choices.lists or () if name not in found]:
        raise ShardsmithError(f"{where} has no {missing[0]}.txt. Its lists: {', '.join(found) or 'none'}.")
    names = list(choices.lists or (name for name in found if name.lower() in SPLIT_ALIASES))
    if not choices.lists and "trainval" in found and set(names) <= {"test"}:
        names.append("trainval")
    if found and not names:
        raise ShardsmithError(f"{where} has no train.txt or val.txt. Choose with --lists from: {', '.join(found)}.")
    lists = {split_name(name): found[name] for name in names}
    if len(lists) < len(names):
        raise ShardsmithError(f"{where} has two lists for one split ({', '.join(names)}). Choose with --lists.")
    return lists
