"""Chooses among an EXR's layers, such as the passes of a render, by their channels' names alone."""

from collections import defaultdict
from collections.abc import Sequence

from shardsmith.errors import Unusable

_TRIPLES = (("b", "g", "r"), ("blue", "green", "red"), ("z", "y", "x"))
_DEPTH = ("depth", "z", "zdepth")
# What renderers call the finished picture, the most finished first.
_PICTURE = ("composite.combined", "combined", "beauty", "rgba", "rgb", "finalimage", "image", "color", "c")
_NAMES_SHOWN = 6


def choose(names: Sequence[str], key: str) -> tuple[str, Sequence[str]]:
    """Gives a layer's name, or "" for the unnamed one, and its B, G and R or its lone channel."""
    is_depth = key.startswith("depth")
    if is_depth and (depths := [name for name in names if name.lower() in _DEPTH]) and not {"X", "Y"} <= set(names):
        return "", depths[:1]
    has_depth_layer = is_depth and any(_is_called(layer, wanted) for layer in _layers(names) for wanted in _DEPTH)
    if {"B", "G", "R"} <= set(names) and not has_depth_layer:
        return "", ("B", "G", "R")
    if len(lone := [name for name in names if name != "A"] or names) == 1:
        return "", lone
    layers = _layers(names)
    for wanted in (key.lower(), *(_DEPTH if is_depth else _PICTURE)):
        if found := [layer for layer in layers if _is_called(layer, wanted)]:
            break
    else:
        found = list(layers)
        if "" in layers and (is_depth or len(layers[""]) == 3 or layers[""][0] == "Y"):
            found = [""]
    if len(found) == 1:
        return found[0], layers[found[0]]
    if not found:
        raise Unusable("unsupported", f"the EXR has neither R, G and B nor one lone channel, but {_some(names)}")
    raise Unusable("unsupported", f"the EXR has the layers {_some(found)}; name its folder and key after one")


def _is_called(layer: str, name: str) -> bool:
    return f".{layer.lower()}".endswith(f".{name}")


def _layers(names: Sequence[str]) -> dict[str, Sequence[str]]:
    """Gives the channels to read of each layer that has three colours or one value."""
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        layer, _, channel = name.rpartition(".")
        members[layer][channel.lower()] = name
    layers: dict[str, Sequence[str]] = {}
    for layer, channels in members.items():
        if triple := next((triple for triple in _TRIPLES if set(triple) <= channels.keys()), None):
            layers[layer] = [channels[channel] for channel in triple]
        elif len(lone := [name for channel, name in channels.items() if channel not in ("a", "alpha")]) == 1:
            layers[layer] = lone
    return layers


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:60] or "(unnamed)" for name in names[:_NAMES_SHOWN]) + more
