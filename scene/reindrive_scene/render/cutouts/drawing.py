"""An actor in a new place, made of the few cut-outs that show it most as it is now seen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from reindrive_scene.assets.selector import Asset
from reindrive_scene.geometry import Array
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.cutouts.album import Album
from reindrive_scene.render.cutouts.cutout import Cutout
from reindrive_scene.render.cutouts.layers import SUMS, Planes, add_layer, lay_over
from reindrive_scene.render.cutouts.warping import Nodes, card_places, mesh_places, nodes_on_card, nodes_on_mesh
from reindrive_scene.state import ActorState
from reindrive_scene.support.threads import in_bands
from reindrive_scene.views import View

_MOST_LAYERS, _MOST_TRIED, _MOST_FIGURES_TRIED = 3, 4, 16
_CROSSFADE = 0.02
"""Radians of cost within which two cut-outs of a vehicle are mixed, so that neither takes over with a jump."""
_WIDEST_TURNS = np.radians([35, 55])
"""Between these, a vehicle's cut-out gives way to its mesh."""
_ROAD_TURNS = np.radians([12, 20])
"""Between these, of a turn or a tilt, the road in a cut-out is left behind."""
_LEGIBLE = (45.0, 65.0)
"""Pixels to a metre between which a number plate comes to be legible, and wheels are seen to turn."""
_SLIVER = 0.05
_THREADED_PIXELS = 40_000


@dataclass(frozen=True, eq=False)
class Layer:
    view: View
    cutout: Cutout
    places: Array
    share: Array


@dataclass(frozen=True, eq=False)
class Collage:
    nodes: Nodes
    layers: list[Layer]
    detail: float
    """Pixels to a metre of the model."""
    needs_mesh: bool
    """The layers leave some of the actor out."""

    def draw(
        self, canvas: Canvas, instance: int, tone_of: Callable[[View], Array], blur: float, mesh: Callable[[], None]
    ) -> None:
        """`tone_of` gives a gain and an offset for each colour, `blur` is the camera's in pixels, and `mesh` draws
        what lies beneath.
        """
        nodes, (inverse_depth, instances, rgb) = self.nodes, canvas.planes
        now = Planes(inverse_depth[nodes.window], instances[nodes.window], rgb[nodes.window])
        before = now
        if self.needs_mesh:
            before = Planes(*(plane.copy() for plane in now))
            mesh()
        height, width = now.instances.shape
        sums, steps = np.zeros((height, width, SUMS), np.float32), []
        for layer in self.layers:
            pixels = layer.cutout.reduced(self.detail, blur)
            scale = np.divide(pixels.shape[1::-1], layer.cutout.pixels.shape[1::-1], dtype=np.float32)
            values = np.dstack([(layer.places + 0.5) * scale - 0.5, layer.share]).astype(np.float32, copy=False)
            tone = np.asarray(tone_of(layer.view) if len(rgb) else np.ones((2, 3)), np.float32)
            steps.append(partial(add_layer, sums, pixels.view(np.uint32)[..., 0], values, nodes.step, tone))
        values = np.dstack([nodes.inverse_depth, 0.3 * _low(nodes), _road(nodes)])
        steps.append(partial(lay_over, now, before, sums, values, nodes.step, instance))

        def draw_rows(start: int, stop: int) -> None:
            for step in steps:
                step(start, stop)

        if height * width > _THREADED_PIXELS:
            in_bands(draw_rows, height)
        else:
            draw_rows(0, height)


def collage_of(
    canvas: Canvas, window: tuple[slice, slice], actor: ActorState, asset: Asset, album: Album, world_from_model: Array
) -> Collage | None:
    """None if no photograph shows the actor from about that side. `world_from_model` includes its scale."""
    assert asset.recorded and asset.source
    recorded, photographs = asset.recorded, asset.source.photographs(asset.recorded.id)
    eye = np.linalg.solve(world_from_model, canvas.world_from_camera[:, 3])
    eye = (asset.entry.label_from_model @ eye if asset.entry else eye)[:3] - (0, 0, recorded.size[2] / 2)
    depth = (world_from_model[:3, 3] - canvas.world_from_camera[:3, 3]) @ canvas.world_from_camera[:3, 2]
    detail = canvas.camera.fx * float(np.linalg.norm(world_from_model[:3, 2])) / max(float(depth), 1.5)
    place = actor.world_from_actor[:3, 3] if actor.id == recorded.id else None
    # The choice is the same for every lens, so that labels and LiDAR meet the figure that a camera shows.
    costs = photographs.costs(eye, asset.source.scene.cameras[0].fx, actor.speed, actor.travelled, place)
    turns = photographs.turns(eye)
    costs[turns > _WIDEST_TURNS[1]] = np.inf
    order = [
        divmod(int(each), costs.shape[1])
        for each in np.argsort(costs, axis=None, kind="stable")[: _MOST_TRIED if asset.entry else _MOST_FIGURES_TRIED]
    ]
    order = [each for each in order if np.isfinite(costs[each])]

    def cutouts() -> Iterator[tuple[tuple[int, int], View, Cutout]]:
        for at in order:
            view = photographs.views[at[1]]
            changes = (None, False) if canvas.rgb is None else (asset.colour, actor.id != recorded.id)
            if cutout := album.altered(recorded, view, *changes):
                yield at, view, cutout

    if not asset.entry:
        for (mirrored, index), view, cutout in cutouts():
            shape = recorded.size, photographs.roundness
            card = nodes_on_card(canvas, window, detail, *shape, world_from_model)
            places = card_places(card, cutout, *shape, eye, photographs.eyes[index], bool(mirrored))
            return Collage(card, [Layer(view, cutout, places, np.ones_like(card.outside))], detail, needs_mesh=False)
        return None

    mesh = asset.look.model.levels[:2][-1]
    if not order or (nodes := nodes_on_mesh(canvas, window, detail, mesh, world_from_model)) is None:
        return None
    legible = float(np.interp(detail, _LEGIBLE, (0, 1)))
    plate = legible * _plates(nodes, asset) if legible else np.float32(0)
    kept = (plate * asset.has_new_plate) + legible * _wheels(nodes, asset, actor)
    left, body, layers = np.ones_like(nodes.outside) - np.minimum(kept, 1), nodes.outside < 0, list[Layer]()
    up = world_from_model[:3, 2]
    road, tilt = _road(nodes), np.arccos(min(up[2] / np.linalg.norm(up), 1))
    for at, view, cutout in cutouts():
        places, known = mesh_places(nodes, cutout, detail, bool(at[0]))
        share = left * known * np.float32(np.interp(turns[at], _WIDEST_TURNS, (1, 0)))
        share *= 1 - road * np.float32(np.interp(max(turns[at], tilt), _ROAD_TURNS, (0, 1)))
        if at[0]:
            share *= 1 - plate
        if at == order[0] and len(order) > 1:
            share *= min(0.5 + 0.5 * float(costs[order[1]] - costs[at]) / _CROSSFADE, 1)
        left = left - share
        layers.append(Layer(view, cutout, places, share))
        if len(layers) == _MOST_LAYERS or left[body].mean() < _SLIVER:
            break
    if not layers:
        return None
    # What photographs show at all, however poorly, looks better than the mesh does.
    taken = sum(layer.share for layer in layers)
    poor = np.minimum(1 / (taken + 1e-3), 1 + 2 * np.float32(np.interp(turns[order[0]], _WIDEST_TURNS, (1, 0)))) * (
        1 - np.minimum(kept, 1)
    )
    boost = np.maximum(poor, 1)
    layers = [replace(layer, share=layer.share * boost) for layer in layers]
    return Collage(nodes, layers, detail, needs_mesh=bool((1 - taken * boost)[body].mean() > 0.005))


def _low(nodes: Nodes) -> Array:
    return np.clip(2 - 5 * nodes.points[..., 2], 0, 1)


def _road(nodes: Nodes) -> Array:
    """From 0 to 1: a cut-out shows only the road under the actor there."""
    return np.clip(nodes.outside / 0.06, 0, 1) * _low(nodes)


def _plates(nodes: Nodes, asset: Asset) -> Array:
    """Where lettering would give a mirror image away, or a new plate goes."""
    assert asset.source and asset.recorded
    x, y, z = cv2.split(nodes.points)
    rear, front = (level or -1.0 for level in asset.source.paintwork(asset.recorded.id).plate_levels)
    level = np.where(x < 0, np.float32(rear), np.float32(front))
    return np.clip(np.minimum(0.4 - np.abs(y), 0.17 - np.abs(z - level)) / 0.06, 0, 1) * (z < level + 0.2)


def _wheels(nodes: Nodes, asset: Asset, actor: ActorState) -> Array:
    """Where they turn or steer as those in the photographs do not."""
    assert asset.source and asset.recorded
    rolling = float(asset.recorded.parked and max(abs(actor.speed), actor.travelled) > 0.2)
    steered = float(np.interp(abs(actor.steering), (0.05, 0.15), (0, 1)))
    if not (rolling or steered):
        return np.zeros_like(nodes.outside)
    hull = asset.source.paintwork(asset.recorded.id).hull
    wheels = np.clip((1.1 * hull.wheel - hull.from_hub(nodes.points)) / 0.06, 0, 1)
    wheels *= np.abs(nodes.points[..., 1]) > 0.3 * hull.size[1]
    return np.asarray(wheels * np.maximum(rolling, steered * (nodes.points[..., 0] > 0)), np.float32)
