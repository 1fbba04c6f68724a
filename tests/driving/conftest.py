import pytest
import yaml

from reindrive.driving import drive
from support.driving import car_ahead

MARKUP = '<img src=x onerror=document.title=1> & "q" <!-- $data ]]>'


@pytest.fixture(scope="session")
def marked_up_scenario(tmp_path_factory):
    """A standing car, in a file whose name, like the car's, is markup."""

    path = tmp_path_factory.mktemp("scenarios") / f"{MARKUP}.yaml"
    path.write_text(yaml.safe_dump(car_ahead(24, name="</script><b>car")))
    return path


@pytest.fixture(scope="session")
def compared(scene, marked_up_scenario, tmp_path_factory):
    """The folder and the results of `cruise` and `brake` on two seeds."""
    folder = tmp_path_factory.mktemp("runs") / "run #1 100%"
    options = {"episodes": 2, "jitter": 0.3, "size": "128x80", "fps": 4}
    return folder, drive(scene, folder, scenario=marked_up_scenario, policy=["cruise", "brake"], **options)
