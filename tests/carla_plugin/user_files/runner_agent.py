from driver import Driver
from srunner.autoagents.autonomous_agent import AutonomousAgent


class RunnerAgent(Driver, AutonomousAgent):
    pass
