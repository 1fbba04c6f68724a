"""Gathering clips into datasets that other tools read."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path

from reindrive.datasets.card import DatasetCard
from reindrive.datasets.classes import ClassMap
from reindrive.datasets.clips import Exporter, Record, StoredClip
from reindrive.datasets.coco import Coco
from reindrive.datasets.kitti import Kitti
from reindrive.datasets.nuscenes import NuScenesExporter
from reindrive.datasets.preview import PREVIEW, Preview
from reindrive.datasets.yolo import Yolo
from reindrive_scene.support.files import new_folder

CARD = "README.md"
EXPORTERS: dict[str, type[Exporter]] = {
    "coco": Coco,
    "kitti": Kitti,
    "nuscenes": NuScenesExporter,
    "yolo": Yolo,
}


def export(
    folder: Path, clips: Iterable[StoredClip], formats: Collection[str], splits: list[str], classes: ClassMap
) -> Record:
    """Write each format into a folder of its name, with the card, in place of an earlier one. Returns the counts."""
    card, preview = DatasetCard(splits), Preview()
    exported: set[str] = set()
    with ExitStack() as folders:
        partials = [folders.enter_context(new_folder(folder / name, marker=CARD, overwrite=True)) for name in formats]
        with ExitStack() as files:
            exporters = [
                EXPORTERS[name](partial, splits, classes, files)
                for name, partial in zip(formats, partials, strict=True)
            ]
            for clip in clips:
                clip.mark_repeats(exported)
                card.add(clip)
                preview.add(clip)
                for exporter in exporters:
                    exporter.add(clip)
            page = preview.page()
            for exporter in exporters:
                exporter.finish()
                exporter.open(CARD).write(card.text(exporter.notes))
                exporter.open(PREVIEW).write(page)
    return card.counts
