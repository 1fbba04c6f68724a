"""What a long job tells its `progress` callback."""


class Share(str):
    """The text of a step, which also says how much of it is `done`, from 0 to 1."""

    step: str
    done: float

    def __new__(cls, step: str, done: float) -> "Share":
        text = super().__new__(cls, f"{step}: {done:.0%}")
        text.step, text.done = step, done
        return text
