"""Where the tests' data lives, and how they call the command line."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests/data"
SHARED = ROOT.parent / "shared"
ALLOCSIGHT = (sys.executable, "-m", "allocsight")


def recorded(name):
    return DATA / "recorded" / f"{name}.sqlite.xz"


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def allocsight(*arguments, **options):
    """Runs the real command in a process of its own."""
    command = [*ALLOCSIGHT, *map(str, arguments)]
    return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 300, **options})


@contextmanager
def running(command, **options):
    """A process with piped output that is killed on the way out, where `Popen` would wait for it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def started(*arguments, **options):
    """The real command, still running."""
    return running([*ALLOCSIGHT, *arguments], **options)
