import numpy as np
import pytest
import torch

from reindrive_scene.support.errors import InputError
from reindrive_training.completion import points
from reindrive_training.completion.completer import LearnedCompleter, actor_from_network, network_from_actor
from reindrive_training.completion.network import AdaPoinTr, Architecture
from reindrive_training.completion.training import SMALL_ARCHITECTURE
from reindrive_training.completion.weights import WEIGHTS_FILE, load_published, save_network


def cloud(*shape, seed=0):
    return torch.rand(*shape, 3, generator=torch.Generator().manual_seed(seed)) - 0.5


def test_chamfer_is_the_average_of_two_unsquared_means():
    first, second = torch.tensor([[[0.0, 0, 0], [3, 4, 0]]]), torch.tensor([[[0.0, 0, 0], [0, 0, 2], [3, 4, 1]]])
    assert points.chamfer(first, second).item() == pytest.approx(((0 + 1) / 2 + (0 + 2 + 1) / 3) / 2)


def test_chamfer_has_a_gradient_where_points_coincide():
    same = cloud(1, 20).requires_grad_()
    points.chamfer(same, same.detach()).backward()
    assert same.grad.isfinite().all()


@pytest.mark.parametrize("count", [1, 8])
def test_the_cpu_and_gpu_searches_find_the_same_neighbours(count, monkeypatch):
    monkeypatch.setattr(points, "_PAIRS_AT_ONCE", 5000)
    asked, among = cloud(2, 90), cloud(2, 200, seed=1)
    expected = torch.cdist(asked.double(), among.double()).argsort()[..., :count].sort().values
    for search in (points.nearest_by_tree, points.nearest_by_distances):
        assert torch.equal(search(asked, among, count).sort().values, expected)


def test_farthest_points_start_at_the_first_and_skip_padding():
    line = torch.tensor([[[x, 0.0, 0.0] for x in (10, 9, 0, 1, 6)]])
    assert points.farthest_points(line, 4).tolist() == [[0, 3, 4, 1]]


def test_ordinary_queries_cannot_see_the_denoising_ones():
    network, seen = AdaPoinTr(SMALL_ARCHITECTURE), []
    network.decoder[-1].register_forward_hook(lambda module, inputs, tokens: seen.append(tokens))
    for scale in (0, 0.1):
        network(cloud(1, 192), scale * cloud(1, 8))
    torch.testing.assert_close(seen[0][:, :-8], seen[1][:, :-8])
    assert not torch.allclose(seen[0][:, -8:], seen[1][:, -8:])


def test_a_loss_does_not_depend_on_the_rest_of_its_batch_and_survives_autocast():
    network, batch = AdaPoinTr(SMALL_ARCHITECTURE), (cloud(2, 192), cloud(2, 300, seed=1), cloud(2, 8) / 50)
    together = network.losses(*batch)
    torch.testing.assert_close(together[:1], network.losses(*(part[:1] for part in batch)))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(network.losses(*(part[:1] for part in batch)), together[:1], rtol=0.05, atol=0)


def test_weights_that_are_not_finite_give_a_loss_that_is_not():
    network = AdaPoinTr(SMALL_ARCHITECTURE)
    network.propose[0].bias.data[0] = torch.nan
    assert network.losses(cloud(1, 192), cloud(1, 2048), cloud(1, 8)).isnan().all()


def published_shapes(width, summary):
    """The tensors of a published checkpoint with two blocks in each half."""
    shapes = {"base_model.grouper.input_trans": (8, 3, 1), "base_model.encoder.norm": (width,)}
    for number, shape in enumerate([(32, 16), (64, 64), (64, 128), (128, 128)], 1):
        shapes[f"base_model.grouper.layer{number}.0"] = (*shape, 1, 1)
        shapes[f"base_model.grouper.layer{number}.1"] = shape[:1]
    for name, sizes in {
        "pos_embed": (3, 128, width),
        "input_proj": (128, summary // 2, width),
        "increase_dim": (width, summary, summary),
        "coarse_pred": (summary, summary, 3 * 512),
        "mlp_query": (summary + 3, summary, summary, width),
        "query_ranking": (3, summary // 4, summary // 4, 1),
    }.items():
        shapes |= {f"base_model.{name}.{2 * n}": (sizes[n + 1], sizes[n]) for n in range(len(sizes) - 1)}
    square, halving = (width, width), (width, 2 * width)
    common = {"norm1": (width,), "norm2": (width,), "mlp.fc1": (2 * width, width), "mlp.fc2": halving}
    encoder = common | {"attn.qkv": (3 * width, width), "attn.proj": square}
    decoder = common | {"self_attn.qkv": (3 * width, width), "self_attn.proj": square}
    decoder |= {"norm_q": (width,), "norm_v": (width,)}
    decoder |= {f"cross_attn.{part}": square for part in ("q_map", "k_map", "v_map", "proj")}
    first = ["local_self_attn.knn_map.0", "local_cross_attn.knn_map.0", "self_attn_merge_map", "cross_attn_merge_map"]
    for half, block, local in (
        ("encoder", encoder, ["local_attn.knn_map.0", "merge_map"]),
        ("decoder", decoder, first),
    ):
        for number, layers in enumerate([block | dict.fromkeys(local, halving), block]):
            shapes |= {f"base_model.{half}.blocks.blocks.{number}.{name}": shape for name, shape in layers.items()}
    return shapes | {
        "increase_dim.0": (summary, width, 1),
        "increase_dim.1": (summary,),
        "increase_dim.3": (summary, summary, 1),
        "reduce_map": (width, width + summary + 3),
        "decode_head.layer.fc1": (summary // 2, 2 * width),
        "decode_head.layer.fc2": (48, summary // 2),
    }


def test_a_checkpoint_in_the_published_layout_loads(tmp_path):
    size, tensors = Architecture(width=12, summary=32, encoder_depth=2, decoder_depth=2), {}
    for name, shape in published_shapes(12, 32).items():
        tensors[f"{name}.weight"] = torch.randn(shape) / 10
        if len(shape) < 4:
            tensors[f"{name}.bias"] = torch.randn(shape[0]) / 10
    statistics = {
        "running_mean": torch.randn(32),
        "running_var": torch.ones(32),
        "num_batches_tracked": torch.tensor(5),
    }
    tensors |= {f"increase_dim.1.{name}": tensor for name, tensor in statistics.items()}
    path = tmp_path / "AdaPoinTr.pth"
    torch.save({"base_model": {f"module.{name}": each for name, each in tensors.items()}, "epoch": 3}, path)
    network = load_published(path, size)
    assert torch.equal(
        network.encoder[1].own.key.weight, tensors["base_model.encoder.blocks.blocks.1.attn.qkv.weight"][12:24]
    )
    assert torch.equal(network.summarise_input[0].bias, tensors["base_model.increase_dim.0.bias"])
    assert network.complete(cloud(1, 2048)).shape == (1, 8192, 3)
    with pytest.raises(InputError, match=r"AdaPoinTr\.pth: is not this AdaPoinTr"):
        load_published(path, SMALL_ARCHITECTURE)
    path.write_text("<html>")
    with pytest.raises(InputError, match="not a PyTorch checkpoint"):
        load_published(path, size)


def test_the_network_sees_a_centred_box_with_y_up():
    size, corner = (4.0, 2.0, 1.5), np.array([[2.0, 1.0, 1.5]])
    np.testing.assert_allclose(network_from_actor(corner, size), [[0.5, 0.165, 0.205]])
    np.testing.assert_allclose(actor_from_network(network_from_actor(corner, size), size), corner, atol=1e-6)


def test_a_stored_completer_is_repeatable_and_names_what_is_wrong_with_it(tmp_path):
    with pytest.raises(InputError, match="train completion"):
        LearnedCompleter(tmp_path)
    save_network(AdaPoinTr(SMALL_ARCHITECTURE), tmp_path)
    for count in (40, 5000):
        seen = cloud(count).numpy()
        first, second = (LearnedCompleter(tmp_path)(seen, (4, 2, 1.5)) for _ in range(2))
        assert first.shape == (3584, 3) and np.array_equal(first, second)
    (tmp_path / WEIGHTS_FILE).write_bytes((tmp_path / WEIGHTS_FILE).read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged"):
        LearnedCompleter(tmp_path)
