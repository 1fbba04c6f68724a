"""How often a pretrained detector finds moved, inserted and removed actors in `reproject` frames.

    python benchmarks/actor_detection.py SCENE... [--shots 12] [--only people|vehicles|removed] [--pictures DIR]

A shot is one recorded view, cropped to 1242x375. The drive is cut into equal spans, and each gives the view, from
any camera, that shows the most vehicles.
Each gives seven images, which the detector sees at that size:

    recorded        the photograph itself, which is the baseline
    moved           up to three of the nearest recorded vehicles, put 8 to 35 m away at any heading
    inserted        three new vehicles of default looks, placed likewise; seen again with the ego 2 and 4 m to the left
    removed         every second vehicle in clear view taken out
    people          two pedestrians and two cyclists at 8 to 25 m; one of each is side on, the other at any heading

Places are drawn from a fixed seed, on free ground. An actor's true box is that of its model drawn alone. It counts
if it is in clear view: 25 pixels high, inside the picture and at least 80% unhidden. It is found if a detection of its
class scores 0.5 with an IoU of 0.5. Edited vehicles are compared with the recorded rate at the same height on screen.
COCO boxes a rider and a bicycle apart, so cyclists are scored twice: by the better of those boxes, and ("joined") by
the box around a person and a bicycle that overlap, where that is better still.
A ghost is a vehicle found in a removed one's box that does not fit a remaining actor's box better.
"""

import argparse
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from shapely import Polygon

from reindrive_generator.frames import render_frames
from reindrive_generator.reproject import Reproject
from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import Array, box_corners, footprint, invert, pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.state import USUAL_SIZE, ActorState, Kind, WorldState
from reindrive_scene.views import View
from reindrive_training.detector import DEFAULT_DETECTOR, VEHICLE_LABELS, Detection, Detector, box_iou

SIZE = (1242, 375)
HEIGHT_BINS = (25, 45, 90)
SHIFTS = (0, 2, 4)
LABELS = {Kind.PEDESTRIAN: {"person"}, Kind.CYCLIST: {"person", "bicycle"}}
INSERTED_KINDS = (Kind.CAR,) * 6 + (Kind.VAN, Kind.VAN, Kind.TRUCK, Kind.BUS)


@dataclass(frozen=True)
class Target:
    actor: ActorState
    box: tuple[int, int, int, int]
    clear: bool

    def best(self, detections: Sequence[Detection]) -> Detection | None:
        labels = LABELS.get(self.actor.kind, VEHICLE_LABELS)
        return max((each for each in detections if each.label in labels), key=self.overlap, default=None)

    def overlap(self, detection: Detection | None) -> float:
        return box_iou(self.box, detection.box) if detection else 0.0


class Shot:
    def __init__(self, renderer: Renderer, actor_renderer: ActorRenderer, view: View, seed: int) -> None:
        self.renderer, self.actor_renderer, self.view, self.scene = renderer, actor_renderer, view, renderer.scene
        self.camera = view.camera.resized(*SIZE)
        ego = view.world_from_camera @ invert(view.camera.ego_from_camera)
        self.state = replace(self.scene.state_at(view.time), world_from_ego=ego)
        self.random = np.random.default_rng(seed)

    def photograph(self) -> Array:
        scale = self.camera.fx / self.view.camera.fx
        offset = self.camera.cx - scale * self.view.camera.cx, self.camera.cy - scale * self.view.camera.cy
        matrix = np.array([[scale, 0, offset[0]], [0, scale, offset[1]]])
        return cv2.warpAffine(self.view.image(), matrix, SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def render(self, actors: Sequence[ActorState], shift: float = 0) -> tuple[Array, list[Target]]:
        ego = self.state.world_from_ego @ pose(y=shift)
        state = replace(self.state, world_from_ego=ego, actors=tuple(actors))
        (frame,) = render_frames(self.renderer, Reproject(), self.camera, [state], channels=[Channel.DEPTH])
        assert frame.conditions.depth is not None
        return frame.rgb, list(self._targets(state, frame.conditions.depth))

    def _targets(self, state: WorldState, depth: Array) -> Iterator[Target]:
        for actor in state.actors:
            alone = Canvas.blank(self.camera, state.world_from_ego @ self.camera.ego_from_camera)
            unedited = actor in self.state.actors
            self.actor_renderer.draw(alone, [(1, actor)], as_recorded=unedited, rough=unedited)
            if (mask := alone.instances > 0).any():
                left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
                unhidden = np.mean(depth[mask] > 0.95 / alone.inverse_depth[mask] - 0.7)
                inside = min(left, top) > 0 and left + width < SIZE[0] and top + height < SIZE[1]
                clear = bool(inside and height >= HEIGHT_BINS[0] and unhidden >= 0.8)
                yield Target(actor, (left, top, left + width, top + height), clear)

    def placed(self, wanted: Sequence[ActorState], farthest: float, *, side_on: int = 0) -> list[ActorState]:
        """The shot's actors, with each wanted one where it touches nothing and hides none of the others."""
        actors = {actor.id: actor for actor in self.state.actors}
        eye, ground, taken = self.view.world_from_camera, self.scene.ground, []
        for number, actor in enumerate(wanted):
            for _ in range(300):
                distance, across = self.random.uniform(8, farthest), self.random.uniform(-0.4, 0.4) * SIZE[0]
                ray = (eye[:3, :3] @ [across / self.camera.fx, 0, 1])[:2]
                x, y = eye[:2, 3] + ray / np.hypot(*ray) * distance
                turn = (
                    self.random.choice([-1, 1]) * math.pi / 2 if number < side_on else self.random.uniform(0, math.tau)
                )
                stands = ground.pose_on(x, y, math.atan2(ray[1], ray[0]) + turn, actor.size)
                outline = footprint(stands, actor.size)
                weights = np.random.default_rng(0).dirichlet(np.full(4, 0.4), 60)
                columns = self.camera.project(box_corners(invert(eye) @ stands, actor.size))[:, 0]
                others = (Polygon(footprint(each.world_from_actor, each.size)) for each in actors.values())
                if (
                    ground.seen(weights @ outline).all()
                    and not ground.blocked(weights @ outline).any()
                    and all(columns.max() < low or columns.min() > high for low, high in taken)
                    and all(Polygon(outline).distance(other) > 0.3 for other in others)
                ):
                    taken.append((columns.min(), columns.max()))
                    actors[actor.id] = replace(actor, world_from_actor=stands)
                    break
        return list(actors.values())

    def newcomer(self, name: str, kind: Kind) -> ActorState:
        length, width, height = USUAL_SIZE[kind] * self.random.uniform(0.93, 1.05, 3)
        return ActorState(
            id=f"{name}-{self.view.frame}",
            kind=kind,
            world_from_actor=pose(),
            size=(length, width, height),
            speed=1.4,
            travelled=self.random.uniform(0, 10),
        )


def riders(detections: Sequence[Detection]) -> Iterator[Detection]:
    """Each person and bicycle that overlap, as one box."""
    for person, bicycle in itertools.product(detections, repeat=2):
        if (person.label, bicycle.label) == ("person", "bicycle") and box_iou(person.box, bicycle.box) > 0.1:
            left, top = map(min, person.box[:2], bicycle.box[:2])
            right, bottom = map(max, person.box[2:], bicycle.box[2:])
            yield replace(person, box=(left, top, right, bottom))


def measure(scene: Scene, detector: Detector, shots: int, only: str | None, pictures: Path | None) -> dict[str, Any]:
    renderer, actor_renderer = Renderer(scene), ActorRenderer(scene)
    results: dict[str, list[tuple[int, float]]] = defaultdict(list)
    ghosts = []

    def detect(name: str, image: Array, targets: Sequence[Target]) -> list[Detection]:
        detections = detector.detect(image)
        if pictures:
            drawn = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
            for target in targets:
                colour = (0, 255, 0) if target.overlap(target.best(detections)) >= 0.5 else (0, 0, 255)
                cv2.rectangle(drawn, target.box[:2], target.box[2:], colour)
            cv2.imwrite(str(pictures / f"{scene.name}-{number:02}-{name}.png"), drawn)
        return detections

    def score(name: str, image: Array, groups: dict[str, list[Target]]) -> None:
        targets = [target for group in groups.values() for target in group]
        if not targets or only not in (None, "people" if name == "people" else "vehicles"):
            return
        detections = detect(name, image, targets)
        for key, group in groups.items():
            scorings = {key: detections}
            if key.startswith(Kind.CYCLIST):
                scorings[f"{key} joined"] = [*detections, *riders(detections)]
            for title, found in scorings.items():
                results[title] += [(each.box[3] - each.box[1], each.overlap(each.best(found))) for each in group]

    vehicle_numbers = [actor.number for actor in scene.actors.values() if actor.kind.is_vehicle]

    def vehicles_in(view: View) -> int:
        areas = np.bincount(view.owners.ravel(), minlength=len(scene.actors) + 1)[vehicle_numbers]
        return int(np.sum(areas * view.camera.width * view.camera.height / view.owners.size > HEIGHT_BINS[0] ** 2))

    for number in range(shots):
        span = (view for view in scene.views if view.frame * shots // len(scene.times) == number)
        if (view := max(span, key=vehicles_in, default=None)) is None:
            continue
        shot = Shot(renderer, actor_renderer, view, number)
        recorded = shot.state.actors
        seen = [each for each in shot.render(recorded)[1] if each.clear and each.actor.kind.is_vehicle]
        score("recorded", shot.photograph(), {"recorded": seen})

        def edited(targets: list[Target], recorded: Sequence[ActorState] = recorded) -> list[Target]:
            return [each for each in targets if each.clear and each.actor not in recorded]

        ego = shot.state.world_from_ego[:3, 3]
        vehicles = [actor for actor in recorded if actor.kind.is_vehicle]
        vehicles.sort(key=lambda actor: math.dist(actor.world_from_actor[:3, 3], ego))
        image, targets = shot.render(
            shot.placed([vehicles[i] for i in shot.random.permutation(len(vehicles[:6]))[:3]], 35)
        )
        score("moved", image, {"moved": edited(targets)})

        kinds = [INSERTED_KINDS[i] for i in shot.random.integers(len(INSERTED_KINDS), size=3)]
        actors = shot.placed([shot.newcomer(f"vehicle{i}", kind) for i, kind in enumerate(kinds)], 35)
        for shift in SHIFTS:
            image, targets = shot.render(actors, shift)
            kept = [each for each in targets if each.clear and each.actor in vehicles]
            score(f"inserted{shift}", image, {f"inserted {shift}": edited(targets), f"unedited {shift}": kept})

        if only != "people" and (gone := seen[number % 2 :: 2] or seen):
            image, targets = shot.render([actor for actor in recorded if all(actor is not each.actor for each in gone)])
            detections = detect("removed", image, gone)
            for each in gone:
                best = each.best(detections)
                ghosts.append(each.overlap(best) >= max([0.5, *(other.overlap(best) for other in targets)]))

        people = [shot.newcomer(f"{kind}-{how}", kind) for how in ("side", "any") for kind in LABELS]
        image, targets = shot.render(shot.placed(people, 25, side_on=len(LABELS)))
        groups: dict[str, list[Target]] = defaultdict(list)
        for each in edited(targets):
            groups[each.actor.id.rsplit("-", 1)[0]].append(each)
        score("people", image, groups)
    return summary(results) | {"removed": {"vehicles": len(ghosts), "ghosts": int(sum(ghosts))}}


def summary(results: dict[str, list[tuple[int, float]]]) -> dict[str, Any]:
    heights, overlaps = np.reshape(results["recorded"], (-1, 2)).T
    bins = np.digitize(heights, HEIGHT_BINS)
    report = {}
    for name, rows in sorted(results.items()):
        if rows:
            own_heights, own = np.transpose(rows)
            entry = {"clear": len(own), "found": int(np.sum(own >= 0.5)), "mean_iou": round(float(own.mean()), 3)}
            if name in ("moved", "inserted 0"):
                # A size at which nothing was recorded is held to the strictest rate.
                alike = (overlaps[bins == size] >= 0.5 for size in np.digitize(own_heights, HEIGHT_BINS))
                expected = sum(found.mean() if len(found) else 1.0 for found in alike)
                entry["share_of_recorded_rate"] = round(float(entry["found"] / expected), 3) if expected else math.nan
            report[name] = entry
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--shots", type=int, default=12)
    parser.add_argument("--only", choices=("people", "vehicles", "removed"))
    parser.add_argument("--model", default=DEFAULT_DETECTOR)
    parser.add_argument("--pictures", type=Path, help="a folder for the images, with found boxes green and others red")
    arguments = parser.parse_args()
    if arguments.pictures:
        arguments.pictures.mkdir(parents=True, exist_ok=True)
    detector = Detector(arguments.model, resize=False)
    for scene in map(Scene.open, arguments.scenes):
        print(scene.name)
        for name, entry in measure(scene, detector, arguments.shots, arguments.only, arguments.pictures).items():
            print(f"  {name:20} {json.dumps(entry)}", flush=True)


if __name__ == "__main__":
    main()
