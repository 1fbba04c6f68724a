import sys

import pytest

from reindrive_bridge.policy import PolicyFailure, build_policy


class Echo:
    def __init__(self, value=None):
        self.value = value

    def act(self, observation):
        return observation["do"](self.value)


@pytest.mark.parametrize(
    ("text", "value"), [(".5", 0.5), ("+5", 5), ("5.", 5.0), ("1e1", 10.0), ("True", True), ("[1]", [1]), ("a", "a")]
)
def test_options_are_read_as_people_write_them(text, value):
    given = []
    build_policy(Echo, {"value": text}).act({"do": lambda value: given.append(value) or 0})
    assert given == [value] and type(given[0]) is type(value)


@pytest.mark.parametrize(
    ("code", "raised"), [(0, PolicyFailure), (1, PolicyFailure), ("no", PolicyFailure), (143, SystemExit)]
)
def test_a_policy_cannot_end_the_run_but_a_signal_can(code, raised):
    with pytest.raises(raised):
        build_policy(Echo, {"value": code}).act({"do": sys.exit})


def test_a_failure_quotes_no_option_wherever_the_policy_runs():
    with pytest.raises(PolicyFailure, match=r"ValueError: .*'<hidden>'$"):
        build_policy(Echo, {"value": "hf_abcdef"}).act({"do": float})
