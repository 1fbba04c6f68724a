"""The loop of fitting: draw a few views, compare them with their images, and step everything that they show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from reindrive_scene.build.fitting.adam import Moments, learning_rates, step_groups
from reindrive_scene.build.fitting.gradients import backpropagate
from reindrive_scene.build.fitting.growth import missing_gaussians, regrown
from reindrive_scene.build.fitting.loss import Weights, loss_gradient
from reindrive_scene.build.fitting.poses import Calibration
from reindrive_scene.build.fitting.targets import Targets
from reindrive_scene.gaussians import GaussianList, Gaussians, aligned
from reindrive_scene.geometry import Array
from reindrive_scene.render.splatting.rasteriser import Scratch, ScratchPerThread, draw_gaussians
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import THREADS, threaded

LAST_PACE = 0.1
"""Learning rates fall steadily to this share."""
GROWTH = 0.12, 0.3, 0.5
"""The shares of the fit at which Gaussians are added and pruned."""


@dataclass(frozen=True, eq=False)
class _Gradient:
    view: int
    groups: Array
    pages: Array
    by_groups: Array
    by_poses: Array
    by_exposure: Array
    missing: GaussianList | None


class Fitter:
    def __init__(self, scene: Scene, model: Gaussians) -> None:
        self._scene, self._model = scene, model
        self._moments = Moments(*(aligned(*model.groups.shape) for _ in range(2)))
        self._moments.first[:] = self._moments.second[:] = 0
        self._targets, self._calibration = Targets(scene), Calibration(scene, model)
        self._figure_marks = self._targets.figure_marks(model.bodies)
        # It follows from the scene and not from the cores, so that any number of them gives the same bytes.
        self._batch = int(np.clip(len(scene.views) // 24 * 2, 4, 16))
        self._scratch, self._gradients = ScratchPerThread(), [Scratch() for _ in range(self._batch)]
        self._weights = Weights(*np.array(Weights(), np.float32))

    def run(self, passes: int, progress: Callable[[float], object]) -> Scene:
        """Each pass goes over every view once."""
        random, count = np.random.default_rng(0), len(self._scene.views)
        growing = {round(share * passes) for share in GROWTH} - {passes - 1}
        for number in range(passes):
            order, missing = random.permutation(count).tolist(), []
            for first in range(0, count, self._batch):
                done = (number + first / count) / passes
                progress(done)
                missing += self._step(order[first : first + self._batch], LAST_PACE**done, grow=number in growing)
            if number in growing:
                self._model, self._moments = regrown(self._scene, self._model, self._moments, missing)
        self._model, _ = regrown(self._scene, self._model, self._moments, [])
        return self._calibration.applied(self._model)

    def _step(self, views: Sequence[int], pace: float, *, grow: bool) -> list[GaussianList]:
        found = list(threaded(lambda job: self._gradient(*job, grow=grow), zip(views, self._gradients, strict=False)))
        model, rates = self._model, learning_rates() * np.float32(pace)

        def step_share(share: int) -> None:
            for each in found:
                step_groups(
                    model.groups,
                    self._moments,
                    model.pages,
                    each.groups,
                    each.pages,
                    each.by_groups,
                    rates,
                    share,
                    THREADS,
                )

        list(threaded(step_share, range(THREADS)))
        for each in found:
            self._calibration.step(each.view, each.by_poses, each.by_exposure, pace)
        return [each.missing for each in found if each.missing is not None]

    def _gradient(self, view: int, kept: Scratch, *, grow: bool) -> _Gradient:
        model, target, scratch = self._model, self._targets[view], self._scratch
        viewpoint, gain, vignette = self._calibration.of(view)
        drawing = draw_gaussians(model, viewpoint, scratch, labelled=grow)
        by_planes, by_exposure = loss_gradient(drawing.planes, target, gain, vignette, self._weights, scratch)
        by_groups, by_poses = backpropagate(model, viewpoint, drawing, by_planes, self._figure_marks, kept)
        missing = None
        if grow:
            seen = self._calibration.view(view)
            missing = missing_gaussians(self._scene, model, seen, target, vignette, drawing.planes)
        return _Gradient(view, drawing.groups, drawing.pages, by_groups, by_poses, by_exposure, missing)
