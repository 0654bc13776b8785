"""Declares, once, the flags that several jobs have."""

import os
from typing import Any

from shardsmith import flags
from shardsmith.encoders.mapping import functions
from shardsmith.encoders.vectors import networks
from shardsmith.flags import flag


def split() -> Any:
    help = "the split to write: the input's name (default: train), or the one to take if it has several"
    return flag(None, help, flags.split_name, metavar="NAME", setting=False)


def splits() -> Any:
    return flag(
        None,
        "divide the input, or its train if it has other splits",
        flags.fractions,
        metavar="train=0.9,validation=0.1",
    )


def split_by() -> Any:
    help = "name does not keep copies together; content lets the image, and not its name, choose the split"
    return flag(None, help, flags.one_of("name", "content"))


def quality(default: int = 95) -> Any:
    return flag(None, f"of the JPEGs we encode (default: {default})", flags.integer(1, 100), metavar="Q")


def max_side() -> Any:
    return flag(None, "shrink images with a longer side", flags.positive, metavar="N")


def size(help: str = "centre-crop and resize") -> Any:
    return flag(None, help, flags.height_and_width, metavar="HxW")


def exif() -> Any:
    return flag("apply", "whether images are turned upright", flags.one_of("apply", "ignore"))


def model() -> Any:
    help = "store this model's output instead of each image: a Keras file, a SavedModel, or a name such as ResNet50"
    return flag(None, help, _model_source, metavar="M")


def map_function() -> Any:
    help = "a function that is given each sample's dict, and returns it, a list of them, or None to skip it"
    return flag(None, help, functions.parse, metavar="FILE.py:NAME")


def _model_source(value: Any) -> str:
    return networks.find(os.fspath(value)) or flags.path(value)
