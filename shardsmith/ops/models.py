"""Loads the model of `--model`, once a process, and imports only the framework that runs it."""

import difflib
import functools
import threading

from shardsmith import storage
from shardsmith.errors import ShardsmithError, needing_the_audit_extra
from shardsmith.ops import networks
from shardsmith.ops.model_files import Model, ModelFiles, Size
from shardsmith.ops.networks import GRAPH_NAMES, KERAS_SUFFIXES, NETWORKS, TIMM_CONFIG

_lock = threading.Lock()


def load(source: str, size: Size | None) -> Model:
    """Loads a model by its name or its path. It is read again only if its files change."""
    files = () if source in NETWORKS or networks.is_on_hub(source) else _find_files(source)
    is_timm = networks.is_timm(source)
    with _lock:  # a worker's threads all ask at once
        return _load(source, size, files, is_timm)


def _find_files(source: str) -> ModelFiles:
    if source.endswith(GRAPH_NAMES):
        source = source.rpartition("/")[0]
    if file := storage.stat(source):
        if not source.endswith(KERAS_SUFFIXES):
            raise ShardsmithError(
                f"--model {source} must be a .keras or .h5 file, or a SavedModel's folder or a timm model's."
            )
        return (("", file),)
    if not storage.is_folder(source):
        close = difflib.get_close_matches(source.rpartition("/")[2], NETWORKS, 1)
        hint = f"Did you mean {close[0]}?" if close else "Give a Keras file, a SavedModel or a name such as ResNet50."
        raise ShardsmithError(
            f"--model {source} does not exist, and is no keras.applications network. {hint} A timm model's name "
            "starts with its owner, as timm/resnet18.a1_in1k does."
        )
    if not any(storage.stat(storage.join(source, name)) for name in (*GRAPH_NAMES, TIMM_CONFIG)):
        raise ShardsmithError(
            f"--model {source} is a folder without saved_model.pb or {TIMM_CONFIG}. Give a SavedModel, a timm model "
            "or a Keras file."
        )
    files = (file for file in storage.walk(source) if not file.path.endswith("/"))
    return tuple(sorted((file.path[len(source) + 1 :], file) for file in files))


@functools.lru_cache(maxsize=1)
def _load(source: str, size: Size | None, files: ModelFiles, is_timm: bool) -> Model:
    if is_timm:
        with needing_the_audit_extra(f"--model {source}"):
            from shardsmith.ops import timm_models

        return timm_models.load(source, size, files)
    from shardsmith.ops import keras_models

    return keras_models.load(source, size, files)
