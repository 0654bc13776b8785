"""Tells what `--model` names: a `keras.applications` network, a timm model on Hugging Face, or a path."""

import os
import re
from typing import Any, NamedTuple

from shardsmith import storage

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
GRAPH_NAMES = ("saved_model.pb", "saved_model.pbtxt")
TIMM_CONFIG = "config.json"

_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*(?:@[\w.-]+)?)")


class Network(NamedTuple):
    module: str  # of `keras.applications`; it has the network's `preprocess_input`
    side: int  # of the square images that it was trained on


def _family(module: str, prefix: str, sides: dict[str, int]) -> dict[str, Network]:
    return {prefix + suffix: Network(module, side) for suffix, side in sides.items()}


_B0_TO_B3 = {"B0": 224, "B1": 240, "B2": 260, "B3": 300}

NETWORKS = {
    **_family("convnext", "ConvNeXt", dict.fromkeys(("Tiny", "Small", "Base", "Large", "XLarge"), 224)),
    **_family("densenet", "DenseNet", dict.fromkeys(("121", "169", "201"), 224)),
    **_family("efficientnet", "EfficientNet", _B0_TO_B3 | {"B4": 380, "B5": 456, "B6": 528, "B7": 600}),
    **_family("efficientnet_v2", "EfficientNetV2", _B0_TO_B3 | {"S": 384, "M": 480, "L": 480}),
    **_family("mobilenet_v3", "MobileNetV3", {"Small": 224, "Large": 224}),
    **_family("nasnet", "NASNet", {"Mobile": 224, "Large": 331}),
    **_family("resnet", "ResNet", dict.fromkeys(("50", "101", "152"), 224)),
    **_family("resnet_v2", "ResNet", dict.fromkeys(("50V2", "101V2", "152V2"), 224)),
    "InceptionResNetV2": Network("inception_resnet_v2", 299),
    "InceptionV3": Network("inception_v3", 299),
    "MobileNet": Network("mobilenet", 224),
    "MobileNetV2": Network("mobilenet_v2", 224),
    "VGG16": Network("vgg16", 224),
    "VGG19": Network("vgg19", 224),
    "Xception": Network("xception", 299),
}

_BY_SPELLING = {name.lower(): name for name in NETWORKS}


def source_of(value: Any) -> str:
    """Gives Keras's spelling of a name such as `resnet50`, a name on Hugging Face, or a full path."""
    text = os.fspath(value)
    if network := _BY_SPELLING.get(re.sub("[-_]", "", text).lower()):
        return network
    is_path = os.path.exists(text) or text.endswith(KERAS_SUFFIXES + GRAPH_NAMES)
    return found[1] if not is_path and (found := _HUB_NAME.fullmatch(text)) else storage.normalize(text)


def is_on_hub(source: str) -> bool:
    return _HUB_NAME.fullmatch(source) is not None


def is_timm(source: str) -> bool:
    def has(name: str) -> bool:
        return storage.stat(storage.join(source, name)) is not None

    if not storage.root(source) or source.endswith(KERAS_SUFFIXES + GRAPH_NAMES):
        return is_on_hub(source)
    return has(TIMM_CONFIG) and not any(map(has, GRAPH_NAMES))
