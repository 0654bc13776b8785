"""Loads a timm model from Hugging Face or from a folder. Importing this imports PyTorch."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import timm
import torch

from shardsmith.common.threads import ordered_map, usable_cores
from shardsmith.ops.model_files import Model, ModelFiles, Size, blaming_model, local_copy

_GPU_BATCH = 32
_running = threading.Lock()


def load(source: str, size: Size | None, files: ModelFiles) -> Model:
    """Gives the model without its classifier. Its digest is the same by name as from a folder."""
    if files:
        at_top = tuple((name, file) for name, file in files if "/" not in name)  # a clone's .git has the weights again
        fix = "Its folder needs timm's config.json and the weights, as `hf download NAME --local-dir` writes them."
        with local_copy(source, at_top) as (_, copy), blaming_model(f"--model {source} cannot be loaded", fix):
            network = _create(f"local-dir:{copy}", size)
    else:
        fix = "Check the name. Without a network, give a folder that `hf download NAME --local-dir` wrote."
        with blaming_model(f"--model {source} is no path, and no timm model that Hugging Face serves", fix):
            network = _create(f"hf-hub:{source}", size)
    config = network.pretrained_cfg
    size = size or (config["input_size"][1], config["input_size"][2])
    hasher = hashlib.sha256(repr((config["architecture"], [*config["mean"]], [*config["std"]])).encode())
    for weights in network.state_dict().values():
        hasher.update(weights.numpy().tobytes())
    embed = _embedder(source, network)
    return Model(hasher.hexdigest(), size, embed(np.zeros((1, *size, 3), np.uint8)).shape[1], embed)


def _create(name: str, size: Size | None) -> Any:
    network = timm.create_model(name, pretrained=True, num_classes=0)
    config = network.pretrained_cfg
    if size and config.get("fixed_input_size") and size != tuple(config["input_size"][1:]):
        network = timm.create_model(name, pretrained=True, num_classes=0, img_size=size)
    return network.eval()


def _embedder(source: str, network: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Gives a function whose vectors depend neither on the other images of a batch nor on the number of cores."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network.to(device)
    mean, deviation = (torch.tensor(network.pretrained_cfg[key], device=device) for key in ("mean", "std"))

    @torch.inference_mode()
    def forward(pixels: np.ndarray) -> np.ndarray:
        images = (torch.tensor(pixels, device=device) / 255 - mean) / deviation
        return network(images.permute(0, 3, 1, 2)).flatten(1).cpu().numpy()

    def on_gpu(pixels: np.ndarray) -> np.ndarray:
        padded = np.pad(pixels, [(0, -len(pixels) % _GPU_BATCH), (0, 0), (0, 0), (0, 0)])
        return np.concatenate(list(map(forward, np.split(padded, len(padded) // _GPU_BATCH))))[: len(pixels)]

    def on_cpu(pixels: np.ndarray) -> np.ndarray:
        """Gives each core one image at a time, since sums that are shared among threads round differently."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return np.concatenate(list(ordered_map(forward, pixels[:, None], usable_cores())))
        finally:
            torch.set_num_threads(threads)

    def embed(pixels: np.ndarray) -> np.ndarray:
        what = f"--model {source} failed on images of {pixels.shape[1]}x{pixels.shape[2]}"
        with _running, blaming_model(what, "Give a --size that it accepts."):
            return on_cpu(pixels) if device == "cpu" else on_gpu(pixels)

    return embed
