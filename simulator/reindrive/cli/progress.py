"""Saying what a long command is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reindrive_scene.support.progress import Share


@contextmanager
def status_line() -> Iterator[Callable[[str], object]]:
    """Yield a function that shows its text beside a spinner, and a bar for a `Share`. Only a terminal shows them."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text

    console = Console(stderr=True)
    bar = Progress(console=console)
    task = bar.add_task("", total=1, start=False)

    def show(text: str) -> None:
        if isinstance(text, Share):
            bar.start_task(task)
            bar.update(task, description=text.step, completed=text.done)
        status.update(bar if isinstance(text, Share) else Text(text))

    with console.status("") as status:
        yield show
