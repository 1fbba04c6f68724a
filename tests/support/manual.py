"""Reading the manual's examples, and following them as a user would."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Example:
    language: str
    text: str
    file: str | None
    """The file that the paragraph before it says to save it as, or to change."""

    @property
    def commands(self):
        lines = (shlex.split(line, comments=True) for line in self.text.replace("\\\n", " ").splitlines())
        return [words for words in lines if words]


def examples_of(page):
    text = (ROOT / ("README.md" if page == "README" else f"docs/{page}.md")).read_text()
    found, start = [], 0
    for block in re.finditer(r"^ *```(\w*)\n(.*?)^ *```", text, re.S | re.M):
        paragraph = text[start : block.start()].strip().rpartition("\n\n")[2]
        name = re.search(r"(?:[Ss]ave\s(?:this|it)\sas|its\srow\sin)\s`([^`]+)`", paragraph)
        found.append(Example(block[1], textwrap.dedent(block[2]), name and name[1]))
        start = block.end()
    return found


def blocks(page, language):
    return [example.text for example in examples_of(page) if example.language == language]


def save(example, folder):
    """A diff's added lines go after the line that it shows before them."""
    path, text = folder / example.file, example.text
    if example.language == "diff":
        text, lines = path.read_text(), example.text.splitlines()
        for before, added in zip(lines[::2], lines[1::2], strict=True):
            assert f"{before[1:]}\n" in text, f"{path} has no line {before!r}"
            text = text.replace(f"{before[1:]}\n", f"{before[1:]}\n{added[1:]}\n", 1)
    path.write_text(text)


def run(words, folder, **environment):
    """One of this environment's programs. Returns what it printed."""
    command = [Path(sys.executable).with_name(words[0]), *words[1:]]
    result = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{shlex.join(words)}\n{result.stdout}{result.stderr}"
    return result.stdout
