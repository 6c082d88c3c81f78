"""Folders of ranks, copied from recorded traces, and the command that analyses them."""

import lzma
import shutil
import sqlite3
import time
from contextlib import closing

from support import recorded, started


def job(folder, *names):
    """`rank0.sqlite.xz` and so on."""
    folder.mkdir(parents=True, exist_ok=True)
    for rank, name in enumerate(names):
        shutil.copy(recorded(name), folder / f"rank{rank}.sqlite.xz")
    return folder


def with_nccl(name, target):
    """A recorded trace whose kernels have taken the name of a collective."""
    target.write_bytes(lzma.decompress(recorded(name).read_bytes()))
    with closing(sqlite3.connect(target)) as db, db:
        db.execute(
            "UPDATE StringIds SET value = 'ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm *)' "
            "WHERE id IN (SELECT demangledName FROM CUPTI_ACTIVITY_KIND_KERNEL)"
        )


def analysing(*arguments, **options):
    """The running command, which prints JSON. It leads a process group, as it would in a shell."""
    return started("analyze", *arguments, "--json", "-", start_new_session=True, text=True, **options)


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
