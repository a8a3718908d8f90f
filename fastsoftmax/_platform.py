"""What Python needs to know of the operating system."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache

FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in Linux's /proc/self/stat
# For cgroups v2 and v1: the controllers' name, where they are mounted, and the file with the limit.
MEMORY_CONTROLLERS = {
    "": ("/sys/fs/cgroup", "memory.max"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}


def _read(path: str) -> str:
    """The text of one of Linux's own files, or nothing if the system has no such file."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _may_have_inherited_openmp() -> bool:
    """Whether this is a forked child whose libgomp could be waiting for the parent's workers."""
    fields = _read("/proc/self/stat").rpartition(")")[2].split()  # those after the program's name
    forked = bool(fields and int(fields[6]) & FORKED_WITHOUT_EXEC)
    return forked and "/libgomp" in _read("/proc/self/maps")


# The package imports this module before its compiled core, which would load libgomp itself.
MAY_HAVE_INHERITED_OPENMP = _may_have_inherited_openmp()


def around_fork(before: Callable[[], None], in_child: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=before, after_in_child=in_child)


def physical_memory() -> int:
    if sys.platform == "win32":
        # MEMORYSTATUSEX is eight words. The first holds its size, and the second the total memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@cache
def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or its container's if that is less."""
    limits = [physical_memory()]
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for controller in MEMORY_CONTROLLERS.keys() & controllers.split(","):
            mount, name = MEMORY_CONTROLLERS[controller]
            steps = group.rstrip("/").split("/")
            for depth in range(len(steps)):  # Every group above ours limits it too.
                text = _read(mount + "/".join([*steps[: depth + 1], name])).strip()
                limits += [int(text)] if text.isdigit() else []
    return min(limits)
