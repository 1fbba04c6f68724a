from driver import Driver
from leaderboard.autoagents.autonomous_agent import AutonomousAgent


def get_entry_point():
    return "BoardAgent"


class BoardAgent(Driver, AutonomousAgent):
    pass
