"""Opening a scenario file of any kind, to play it in its own world."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from reindrive_scenarios.carla.recorder import load_recording
from reindrive_scenarios.openscenario.distributions import read_distribution
from reindrive_scenarios.openscenario.scenario import load_openscenario
from reindrive_scenarios.scenario import EntityState, ParameterValue, Scenario
from reindrive_scene.support.errors import InputError

__all__ = ["EntityState", "load_permutations", "load_scenario"]

_RECORDINGS = (".log", ".rec")


def load_scenario(
    path: Path | str,
    *,
    parameters: Mapping[str, ParameterValue] | None = None,
    road: Path | str | None = None,
    catalogs: Sequence[Path | str] = (),
    seed: int = 0,
    index: int | None = None,
    ego: str | None = None,
) -> Scenario:
    """Load an OpenSCENARIO file, one permutation of a parameter distribution, or a CARLA recorder `.log`.

    `parameters` replace the values of global parameters. `road` is an OpenDRIVE file to use in place of the one that
    the file names, or a folder to look for that one in. `catalogs` are more folders to search. `seed` settles random
    routes. `index` picks a distribution's permutation, and may be left out if it has only one.
    """
    path = Path(path)
    road = None if road is None else Path(road)
    if path.suffix.lower() == ".osc":
        raise InputError(f"{path}: OpenSCENARIO DSL is not supported. Export the scenario as OpenSCENARIO XML (.xosc)")
    if path.suffix.lower() in (".yaml", ".yml"):
        raise InputError(f"{path}: edits have no world of their own to play in. Use `scenario check` with a scene")
    if path.suffix.lower() in _RECORDINGS:
        if parameters or index:
            raise InputError(f"{path}: is a recording, which has no parameters")
        if catalogs:
            raise InputError(f"{path}: is a recording, which uses no catalogs")
        return load_recording(path, road=road, ego=ego)
    folders = [Path(folder) for folder in catalogs]
    try:
        return load_openscenario(
            path, parameters=parameters or {}, road=road, catalogs=folders, seed=seed, index=index, ego=ego
        )
    except RecursionError:
        raise InputError(f"{path}: its parameters, positions or catalog entries are nested too deeply") from None


def load_permutations(path: Path | str, *, seed: int = 0) -> Sequence[Mapping[str, ParameterValue]]:
    """The parameter values of every run that a file stands for, counted and indexed without being listed.

    Item `i` is what `load_scenario(path, index=i, seed=seed)` plays. A file that is no distribution has one empty item.
    """
    path = Path(path)
    if path.suffix.lower() in _RECORDINGS:
        return [{}]
    return read_distribution(path, seed=seed) or [{}]
