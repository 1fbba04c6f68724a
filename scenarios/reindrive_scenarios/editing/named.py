"""The scenarios that go by a name, and work on any scene."""

from collections.abc import Mapping

from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.editing.neuroncap import NEURONCAP_SCENARIOS

NAMED_SCENARIOS: Mapping[str, str] = {
    **{name: case.description for name, case in CORNER_CASES.items()},
    **{name: scenario.description for name, scenario in NEURONCAP_SCENARIOS.items()},
}
"""With what happens in each."""
