import numpy as np
import pytest
import torch

from reindrive_scene.support.errors import InputError
from reindrive_training.detector import Detector


def test_yolo_sees_rgb_and_reports_to_nobody(tmp_path, monkeypatch):
    for name, value in {"YOLO_CONFIG_DIR": str(tmp_path), "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}.items():
        monkeypatch.setenv(name, value)
    ultralytics = pytest.importorskip("ultralytics", reason="the yolo extra is not installed")
    from ultralytics.utils.events import events

    ultralytics.YOLO("yolo26n.yaml").save(tmp_path / "random.pt")
    monkeypatch.setattr(events, "enabled", True)
    detector = Detector(str(tmp_path / "random.pt"), threshold=0.0, resize=False, device="cpu")
    assert not events.enabled

    inputs = []
    record = torch.nn.modules.module.register_module_forward_pre_hook(lambda module, given: inputs.append(given[0]))
    with record:
        found = detector.detect(np.full((64, 96, 3), (255, 0, 0), np.uint8))
    images = [each for each in inputs if torch.is_tensor(each) and each.shape == (1, 3, 64, 96)]
    assert images[-1].mean((0, 2, 3)).tolist() == [1, 0, 0]
    assert found and all(0 <= each.box[0] <= each.box[2] <= 96 for each in found)

    (tmp_path / "broken.pt").write_text("not weights")
    with pytest.raises(InputError, match=r"broken\.pt: cannot be loaded"):
        Detector(str(tmp_path / "broken.pt"))
