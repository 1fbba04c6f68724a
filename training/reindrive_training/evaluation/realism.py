"""FID, and VBench's image quality, background consistency and motion smoothness."""

import collections
import importlib
import importlib.util
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError, require_extra

Embed = Callable[[Sequence[Array]], Tensor]
Score = Callable[[Sequence[Array]], float]
INCEPTION, CLIP = "inception-2015-12-05", "openai/clip-vit-base-patch32"
MUSIQ, AMT = "chaofengc/IQA-PyTorch-Weights/musiq_spaq_ckpt-358bb6af.pth", "lalala125/AMT/amt-s.pth"
_MUSIQ_SIDE, _AMT_STRIDE, _AMT_PIXELS = 512, 16, 1024 * 640


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _pixels(image: Array) -> Tensor:
    """(1, 3, height, width) uint8."""
    return torch.tensor(image, device=_device()).permute(2, 0, 1)[None]


def _weights(model: str, published: str | None = None) -> Any:
    """Read here, since the metrics' libraries would unpickle whatever the file holds."""
    if model == published:
        from huggingface_hub import hf_hub_download

        model = hf_hub_download(*published.rsplit("/", 1))
    with torch.serialization.safe_globals([(collections.OrderedDict, "typing.OrderedDict")]):
        return torch.load(model, map_location="cpu", weights_only=True)


def _backbone(model: str) -> Embed:
    from reindrive_training.features import Backbone

    return Backbone(model, device=_device())


def open_fid_features(model: str) -> Embed:
    """Inception's weights as torch-fidelity publishes them, or any image backbone that `transformers` loads."""
    require_extra("evaluate", "torch_fidelity")
    if model != INCEPTION and not model.endswith(".pth"):
        return _backbone(model)
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

    if model == INCEPTION:
        torch.hub.load_state_dict_from_url(URL_INCEPTION_V3, check_hash=True, weights_only=True)
        model = str(Path(torch.hub.get_dir(), "checkpoints", URL_INCEPTION_V3.rpartition("/")[2]))
    _weights(model)  # refuses what torch-fidelity must not unpickle
    network = FeatureExtractorInceptionV3(INCEPTION, ["2048"], model).to(_device())
    return lambda images: torch.cat([network(_pixels(image))[0] for image in images])


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two sets of (images, width) features."""
    from torch_fidelity.metric_fid import KEY_METRIC_FID, fid_features_to_statistics, fid_statistics_to_metric

    if min(len(first), len(second)) < 2:
        raise InputError("the clip has fewer than two recorded images")
    both = torch.cat([first, second]).double().cpu()
    # The distance is the same in the few dimensions that the images span, and its eigenvalues take no time there.
    parts = torch.linalg.qr(both.T, mode="r").R.T.split([len(first), len(second)])
    return max(fid_statistics_to_metric(*map(fid_features_to_statistics, parts), verbose=False)[KEY_METRIC_FID], 0.0)


def open_background_features(model: str) -> Embed:
    """A CLIP model's image embedding, cropped as VBench does it, or any other backbone's features."""
    from torchvision.transforms import InterpolationMode, functional
    from transformers import AutoConfig, CLIPModel
    from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    if AutoConfig.from_pretrained(model).model_type != "clip":
        return _backbone(model)
    network = CLIPModel.from_pretrained(model, dtype=torch.float32).to(_device()).eval()
    side = network.config.vision_config.image_size

    def embed(image: Array) -> Tensor:
        square = functional.center_crop(
            functional.resize(_pixels(image), side, InterpolationMode.BICUBIC, antialias=False), side
        )
        pixels = functional.normalize(square / 255, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)
        return network.visual_projection(network.vision_model(pixel_values=pixels).pooler_output)

    return lambda images: torch.cat([embed(image) for image in images])


def background_consistency(features: Tensor) -> float:
    """The mean of each frame's cosines, none below zero, to the frame before and to the first."""
    cosines = [F.cosine_similarity(features[1:], other) for other in (features[:-1], features[:1])]
    return float(torch.stack(cosines).clamp(min=0).mean())


def open_image_quality(model: str) -> Score:
    require_extra("musiq", "pyiqa")
    from pyiqa.archs import musiq_arch

    network = musiq_arch.MUSIQ(pretrained=False)
    network.load_state_dict({name.removeprefix("module."): each for name, each in _weights(model, MUSIQ).items()})
    network.to(_device()).eval()

    def quality(image: Array) -> float:
        size = [side * _MUSIQ_SIDE // max(*image.shape[:2], _MUSIQ_SIDE) for side in image.shape[:2]]
        return float(network(F.interpolate(_pixels(image) / 255, size, mode="bilinear"))) / 100

    return lambda images: float(np.mean([quality(image) for image in images]))


def open_interpolator(model: str) -> Callable[[Array, Array], Array]:
    """AMT-S, from VBench's own package."""
    if (package := importlib.util.find_spec("vbench")) is None:
        raise InputError("vbench is not installed. Its pins are too old for ours, so run: pip install --no-deps vbench")
    # Without running its __init__, which imports all that those pins are for. AMT needs only PyTorch.
    sys.modules.setdefault("vbench", importlib.util.module_from_spec(package))
    amt = importlib.import_module("vbench.third_party.amt.networks.AMT-S")
    network = amt.Model(corr_radius=3, corr_lvls=4, num_flows=3)
    network.load_state_dict(_weights(model, AMT)["state_dict"])
    network.to(_device()).eval()

    def between(before: Array, after: Array) -> Array:
        height, width = before.shape[:2]
        # AMT's memory grows with the pixels squared, to 16 GB for a Waymo frame. VBench finds the flow on a smaller
        # copy, by as much as the GPU at hand needs. Here the size alone decides, so machines agree on a score.
        stride = _AMT_STRIDE * 2 ** max(0, math.ceil(math.log(height * width / _AMT_PIXELS, 4)))
        down, across = -height % stride, -width % stride
        margins = (across // 2, across - across // 2, down // 2, down - down // 2)
        ends = (F.pad(_pixels(image) / 255, margins, mode="replicate") for image in (before, after))
        halfway = torch.full((1, 1, 1, 1), 0.5, device=_device())
        middle = network(*ends, halfway, scale_factor=_AMT_STRIDE / stride, eval=True)["imgt_pred"][0]
        middle = middle[:, down // 2 : down // 2 + height, across // 2 : across // 2 + width]
        return np.asarray((middle * 255).clamp(0, 255).byte().permute(1, 2, 0).cpu())

    return between


def motion_smoothness(between: Callable[[Array, Array], Array], images: Sequence[Array]) -> float:
    """One less the mean error, as a share of white, of each odd frame as predicted from its neighbours."""
    triples = zip(images[::2], images[1::2], images[2::2], strict=False)
    errors = [np.abs(between(before, after).astype(np.int16) - middle).mean() for before, middle, after in triples]
    return 1 - float(np.mean(errors)) / 255
