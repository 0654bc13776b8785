"""Decides how a dataset's masks are read, from a look at some of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardsmith.common.alerts import warn
from shardsmith.common.hashing import stable_hash
from shardsmith.common.names import some_of
from shardsmith.core import encoding
from shardsmith.core.parts import Work
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import colour_tables
from shardsmith.images import mask_ids, masks, prepare
from shardsmith.images.mask_ids import IGNORE, Drawing, is_flat
from shardsmith.images.mask_reading import IS_CLASS, IS_KEPT, MaskReading
from shardsmith.samples import Rejection, Sample
from shardsmith.sources.masks.options import MaskOptions

_ENOUGH = 64  # masks with something drawn in them
_STRAYS = 0.1  # the share of masks that may have another palette, and are then rejected one by one
_MOST_VALUES = 4096  # kept of one mask; a photo among the masks has far more


class MaskMeaning(NamedTuple):
    reading: MaskReading
    sentence: str
    table: str | None  # the colour table's path
    white: str | None  # IS_CLASS or IS_KEPT, if the masks tell


class Histogram(NamedTuple):
    """Counts how many pixels of one mask have each value. A value may be there twice."""

    location: str
    values: np.ndarray
    counts: np.ndarray
    white: int  # the largest value that its file can hold, if it is grey

    @property
    def levels(self) -> set[int]:
        return set(self.values.tolist()) - {0}

    @property
    def has_soft_edges(self) -> bool:
        """Tells whether the mask is black and white, with a little of some greys that are too bright for likely ids."""
        between = (self.values > 0) & (self.values < 255)
        white = self.counts[self.values == 255].sum()
        is_rare = between.any() and 2 * self.counts[between].max() < white
        return bool(is_rare and 3 * self.counts[between].sum() < self.counts.sum() and self.values[between].max() > 100)


class _CondensedMask(NamedTuple):
    """Holds a mask, shrunk to one of each of its different pixels."""

    location: str
    drawing: Drawing
    counts: np.ndarray


def decide(samples: Sequence[Sample], options: MaskOptions, tables: Sequence[str]) -> MaskMeaning:
    """Decides how the samples' masks are read.

    `tables` lie in the input, and the first is used if the masks need one and the user has named none.
    """
    sampled = _sample_masks(samples, options)
    table = options.colour_table
    if not table and not options.threshold and (coloured := _in_colours(sampled)):
        if not tables:
            raise ShardsmithError(
                f"{coloured.location} is in colours, such as {_some_colours([coloured])}, so it needs a colour table: "
                "give --colour_table FILE with rows of id,r,g,b, or voc. For one class, give --mask_values binary."
            )
        table = tables[0]
    colours = colour_tables.read_colour_table(table, options.text_encoding) if table else None
    reading = MaskReading(colours, threshold=options.threshold)
    if options.as_stored:
        reading = reading._replace(greys_are_ids=bool(table), indices_are_ids=bool(table))
    else:
        reading = _with_table(sampled, reading) if table else reading
        reading = reading._replace(in_alpha=_in_alpha(sampled, reading))
        if not (table or reading.threshold or reading.in_alpha):
            reading = _with_palettes(sampled, reading)
        if not reading.threshold:
            reading = reading._replace(foreground=_foreground(sampled, reading))
    ids = sorted({int(value) for histogram in _histograms(sampled, reading) for value in histogram.values})
    if ids in ([0], [IGNORE]):
        meaning = 'which trainers take for "ignore"' if ids[0] else "the background"
        message = "The masks looked at hold nothing but %d, %s. Check --mask_folder and --colour_table."
        warn(message, ids[0], meaning)
    white = IS_CLASS if reading.foreground or reading.threshold else IS_KEPT if max(ids, default=0) > 1 else None
    seen = f" Those looked at gave {some_of([*map(str, ids)], 24)}." if ids else ""
    return MaskMeaning(reading, f"Masks' ids are {_source_of_ids(sampled, reading, table)}.{seen}", table, white)


def colour_ids(reading: MaskReading) -> dict[str, int]:
    """Gives the id of each colour that a table or the masks' palette has. Greys may be a palette's mere filling."""
    colours, ids = mask_ids.unpack(reading.colours or reading.palette or b"")
    pairs = zip(colours.tolist(), ids.tolist(), strict=True)
    return {mask_ids.colour_name(colour): label for colour, label in pairs if reading.colours or colour % 0x010101}


def _sample_masks(samples: Sequence[Sample], options: MaskOptions) -> list[_CondensedMask]:
    """Decodes a sample of the masks, chosen by a hash of their names so that added files change it little."""

    def condense(sample: Sample, contents: Sequence[bytes]) -> _CondensedMask:
        header = prepare.read_header(contents[0], options.max_pixels)
        return _condense(sample.location, masks.read_drawing(contents[0], header, options.threshold))

    ordered = sorted(samples, key=lambda sample: stable_hash("masks", sample.key))
    only_masks = (sample._replace(files=sample.files[1:]) for sample in ordered)
    sampled, blanks, unusable = [], {}, 0
    for seen in encoding.map_samples(condense, only_masks, Work(options.limits)):
        if isinstance(seen, Rejection):
            unusable += 1
        elif len(seen.counts) > 1:
            sampled.append(seen)
        else:  # there may be any number of these, and one of each kind says all
            blanks[str(seen.drawing.colours), str(seen.drawing._replace(palette=None))] = seen
        if len(sampled) == _ENOUGH or unusable == _ENOUGH * 4:
            break
    return [*sampled, *blanks.values()]


def _condense(location: str, drawing: Drawing) -> _CondensedMask:
    pixels = drawing.values.ravel()
    if drawing.alpha is not None:
        pixels = pixels.astype(np.uint32) << 8 | drawing.alpha.ravel()
    starts = np.flatnonzero(np.r_[True, pixels[1:] != pixels[:-1]])  # of runs, which are far quicker to sort
    different, kinds = np.unique(pixels[starts], return_inverse=True)
    counts = np.bincount(kinds, np.diff(starts, append=len(pixels)))
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_VALUES])
    values, alpha = (different[kept], None) if drawing.alpha is None else np.divmod(different[kept], 256)
    return _CondensedMask(location, drawing._replace(values=values, alpha=alpha), counts[kept])


def _ids(mask: _CondensedMask, reading: MaskReading) -> np.ndarray | None:
    with suppress(Unusable):
        return mask_ids.class_ids(mask.drawing, reading)
    return None


def _histograms(sampled: Iterable[_CondensedMask], reading: MaskReading) -> list[Histogram]:
    return [
        Histogram(each.location, ids, each.counts, each.drawing.white)
        for each in sampled
        if (ids := _ids(each, reading)) is not None
    ]


def _drawn(sampled: Sequence[_CondensedMask]) -> Sequence[_CondensedMask]:
    return [each for each in sampled if len(each.counts) > 1] or sampled


def _some_colours(sampled: Iterable[_CondensedMask]) -> str:
    colours = sorted({int(colour) for each in sampled for colour in each.drawing.colours})
    return some_of([f"({mask_ids.colour_name(colour)})" for colour in colours], 6)


def _in_colours(sampled: Sequence[_CondensedMask]) -> _CondensedMask | None:
    """Gives a mask in colours, if it is more than a stray. The grey ones beside it then hold no ids either."""
    plain, drawn = MaskReading(), _drawn(sampled)
    coloured = [each for each in drawn if _ids(each, plain) is None]
    is_usual = 2 * len(coloured) >= len(drawn) and len(coloured) > sum(not each.drawing.is_rgb for each in drawn)
    return coloured[0] if is_usual and not _in_alpha(sampled, plain) else None


def _in_alpha(sampled: Sequence[_CondensedMask], reading: MaskReading) -> bool:
    """Tells whether most masks are one paint on a clear layer, which only their alpha shows properly."""
    layers = [each for each in sampled if each.drawing.has_transparency]
    if 2 * len(layers) < max(1, len(_drawn(sampled))):
        return False
    painted = [layer.drawing._replace(values=layer.drawing.values[layer.drawing.alpha != 0]) for layer in layers]
    if not is_flat(np.concatenate([drawing.colours for drawing in painted])):
        return False
    if any(layer.drawing.palette is not None for layer in layers):  # their indices show it, unless they look the same
        return all(is_flat(layer.drawing.colours) for layer in layers)
    ids = _ids(layers[0]._replace(drawing=painted[0]._replace(alpha=None)), reading)
    has_shades = any(
        is_flat(layer.drawing.values) and len(paint.values) > 1 for layer, paint in zip(layers, painted, strict=True)
    )
    return has_shades or (not reading.colours if ids is None else not ids.any())


def _with_table(sampled: Sequence[_CondensedMask], reading: MaskReading) -> MaskReading:
    """Gives the reading that applies a colour table, except to kinds of masks that hold its ids already."""
    colours, ids = mask_ids.unpack(reading.colours or b"")

    def hold_ids(kind: Sequence[_CondensedMask]) -> bool:
        with_ids = [each for each in kind if np.isin(each.drawing.values, [0, IGNORE, *ids]).all()]
        return len(with_ids) > sum(_ids(each, reading) is not None for each in kind)

    greys = _drawn([each for each in sampled if 0 < each.drawing.white <= 255])
    palettes = _drawn([each for each in sampled if each.drawing.palette is not None])
    share_colours = any(np.isin(each.drawing.colours, colours[colours != 0]).any() for each in palettes)
    reading = reading._replace(greys_are_ids=hold_ids(greys), indices_are_ids=hold_ids(palettes) and not share_colours)
    return _with_palettes(sampled, reading) if reading.indices_are_ids else reading


def _with_palettes(sampled: Sequence[_CondensedMask], reading: MaskReading) -> MaskReading:
    """Gives the reading for masks with palettes. Indices are ids only if each has the same colour in all masks."""
    indexed = [each for each in sampled if each.drawing.palette is not None]
    votes = Counter(
        pair
        for each in indexed
        for pair in zip(each.drawing.values.tolist(), each.drawing.colours.tolist(), strict=True)
    )
    usual = dict(pair for pair, _ in reversed(votes.most_common()))
    palette = colour_tables.pack((colour, index) for index, colour in usual.items())
    differences = [
        (each, difference) for each in indexed if (difference := mask_ids.palette_difference(each.drawing, palette))
    ]
    if all(mask_ids.is_grey(each.drawing.colours) for each in indexed):
        renumbered = {colour & 0xFF for index, colour in usual.items() if colour & 0xFF not in (0, index)}
        in_other_masks = {int(level) for each in sampled if each.drawing.white for level in each.drawing.values}
        if differences or renumbered & in_other_masks:
            return reading._replace(palettes_are_grey=True)
    if len(differences) > _STRAYS * len(indexed):
        odd, difference = differences[0]
        raise ShardsmithError(
            f"The masks' palettes differ: in {odd.location}, {difference}. If the colours are the classes, give "
            f"--colour_table a file of id,r,g,b for {_some_colours(indexed)}. If the indices are, give "
            "--mask_values ids."
        )
    return reading._replace(palette=palette)


def _is_looked_up(mask: _CondensedMask, reading: MaskReading) -> bool:
    return not reading.in_alpha and mask_ids.looks_up(mask.drawing, reading)


def _foreground(sampled: Sequence[_CondensedMask], reading: MaskReading) -> int:
    if any(_is_looked_up(each, reading) for each in _drawn(sampled)):
        return 0
    return foreground(_histograms(sampled, reading), reading.in_alpha)


def _source_of_ids(sampled: Sequence[_CondensedMask], reading: MaskReading, table: str | None) -> str:
    channel = "alpha" if reading.in_alpha else "grey levels" if reading.palettes_are_grey else "stored values"
    if reading.threshold:
        return f"1 where they are {'opaque' if reading.in_alpha else 'bright'}, and otherwise 0"
    if table and any(_is_looked_up(each, reading) for each in _drawn(sampled)):
        return f"those that {table.rpartition('/')[2]} gives their colours"
    if reading.foreground:
        return f"their {channel}, with {reading.foreground} as class 1 (--mask_values ids would keep it)"
    return f"their {channel}" + (", since the colour table does not list their colours" if table and sampled else "")


_WHITES = (255, 0xFFFF)
_OR_IDS = "If the values are the ids, give --mask_values ids."


def foreground(histograms: Sequence[Histogram], is_alpha: bool) -> int:
    """Gives the value that is class 1 if the masks have only two tones, or else 0. It raises if it cannot tell."""
    marked = [mask for mask in histograms if mask.levels and mask.white != 1]
    levels = sorted(set().union(*(mask.levels for mask in marked)))
    has_background = any(not mask.values.all() for mask in histograms)
    if len(levels) == 1 and (is_alpha or (levels[0] in _WHITES and has_background)):
        return levels[0]

    white = [mask for mask in marked if mask.levels == {255}]
    soft = [mask for mask in marked if mask.has_soft_edges]
    if soft and 2 * (len(soft) + len(white)) > len(marked):
        raise ShardsmithError(
            f"{soft[0].location} has 0 and 255 with soft edges between them, and each shade would become a class. "
            f"For one class, give --mask_values binary. {_OR_IDS}"
        )
    if levels == [1, 255] and all(len(mask.levels) == 1 for mask in marked) and 4 * len(white) >= len(marked):
        ones = next(mask for mask in marked if mask.levels == {1})
        raise ShardsmithError(
            f"{ones.location} is drawn in 1 and {white[0].location} in 255, which trainers ignore. If both are one "
            f"class, give --mask_values binary. {_OR_IDS}"
        )
    steps = np.diff([0, *levels])
    if len(levels) > 1 and levels[-1] in (254, 255) and steps.min() >= 16 and np.ptp(steps) <= 2:
        raise ShardsmithError(
            f"{marked[0].location} and the masks like it have the evenly spaced greys 0, "
            f"{some_of([*map(str, levels)], 8)}. If these show classes 0 to {len(levels)}, give --colour_table a "
            f"file of id,r,g,b with rows such as 1,{levels[0]},{levels[0]},{levels[0]}. {_OR_IDS}"
        )
    if len(marked) > len(white) > len(marked) / 2:
        odd = next(mask for mask in marked if mask.levels != {255})
        raise ShardsmithError(
            f"Most masks, such as {white[0].location}, have nothing but 255, which trainers ignore; {odd.location} has "
            f"{some_of([*map(str, sorted(odd.levels))], 8)}. For one class, give --mask_values binary. {_OR_IDS}"
        )
    return 0
