"""Our stored completer, and AdaPoinTr's published checkpoints."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from reindrive_scene.support.errors import InputError
from reindrive_training.completion.network import AdaPoinTr, Architecture

WEIGHTS_FILE = "completer.safetensors"
FORMAT = "1"

_RENAMED = (
    (r"^increase_dim", "summarise_output"),
    (r"^reduce_map", "reduce"),
    (r"^decode_head\.layer", "spread"),
    (r"^base_model\.", ""),
    (r"^grouper\.input_trans", "lift"),
    *((rf"^grouper\.layer{n + 1}\.0", f"convolutions.{n}.edges") for n in range(4)),
    *((rf"^grouper\.layer{n + 1}\.1", f"convolutions.{n}.norm") for n in range(4)),
    (r"^pos_embed", "place"),
    (r"^input_proj", "embed"),
    (r"^increase_dim", "summarise_input"),
    (r"^coarse_pred", "propose"),
    (r"^query_ranking", "rank"),
    (r"^mlp_query", "ask"),
    (r"\.blocks\.blocks", ""),
    (r"\.norm1\.", ".own_norm."),
    (r"\.norm2\.", ".mlp_norm."),
    (r"\.norm_q\.", ".cross_norm."),
    (r"\.norm_v\.", ".memory_norm."),
    (r"\.local_(self_)?attn\.knn_map\.0", ".own.edges"),
    (r"\.local_cross_attn\.knn_map\.0", ".cross.edges"),
    (r"\.(self_attn_)?merge_map", ".own.merge"),
    (r"\.cross_attn_merge_map", ".cross.merge"),
    (r"\.(self_)?attn\.", ".own."),
    (r"\.cross_attn\.", ".cross."),
    (r"\.q_map", ".query"),
    (r"\.k_map", ".key"),
    (r"\.v_map", ".value"),
    (r"\.proj\.", ".out."),
    (r"\.fc1", ".0"),
    (r"\.fc2", ".2"),
)


def save_network(network: AdaPoinTr, folder: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    # One entry, since safetensors writes several in a different order each time.
    save_file(tensors, folder / WEIGHTS_FILE, {"completer": f"{FORMAT} {network.size.model_dump_json()}"})


def load_network(folder: Path) -> AdaPoinTr:
    path = folder / WEIGHTS_FILE if folder.is_dir() else folder
    if not path.is_file():
        raise InputError(f"{folder}: is not a folder with a {WEIGHTS_FILE}. `reindrive train completion` writes one")
    try:
        with safe_open(path, "pt") as file:
            version, _, size = (file.metadata() or {})["completer"].partition(" ")
            if version != FORMAT:
                raise InputError(f"{path}: has format {version!r}, and this version reads {FORMAT}. Upgrade")
            network = AdaPoinTr(Architecture.model_validate_json(size))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - it is not iterable
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path}: is damaged, or `reindrive train completion` did not write it ({error})") from error
    return _filled(network, tensors, path)


def load_published(path: Path, size: Architecture) -> AdaPoinTr:
    """A .pth file as AdaPoinTr's own code saves it."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        published = dict(stored.get("base_model") or stored.get("model") or stored)
    except Exception as error:  # its unpickler raises many kinds
        raise InputError(f"{path}: is not a PyTorch checkpoint of plain tensors ({type(error).__name__})") from error
    tensors: dict[str, Tensor] = {}
    for name, tensor in published.items():
        name = str(name).removeprefix("module.")
        if name.startswith("base_model.encoder.norm.") or not isinstance(tensor, Tensor):
            continue  # that norm is stored and never applied
        for pattern, ours in _RENAMED:
            name = re.sub(pattern, ours, name)
        if ".qkv." in name:
            parts = zip(("query", "key", "value"), tensor.chunk(3), strict=True)
            tensors |= {name.replace("qkv", role): part for role, part in parts}
        else:
            tensors[name] = tensor.flatten(1) if tensor.ndim > 2 else tensor
    return _filled(AdaPoinTr(size), tensors, path)


def _filled(network: AdaPoinTr, tensors: Mapping[str, Tensor], path: Path) -> AdaPoinTr:
    wanted, found = ({name: tuple(each[name].shape) for name in each} for each in (network.state_dict(), tensors))
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"{path}: is not this AdaPoinTr: for {name} it has {found.get(name, 'nothing')}, "
                f"and the architecture has {wanted.get(name, 'nothing')}"
            )
    network.load_state_dict(tensors)
    return network
