"""Decides whether code may be loaded from a path. The selftest often runs as root on a shared machine.

The bundle imports this module before it has unpacked itself, so it uses only the standard library.
"""

import grp
import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path


def own_users() -> list[int]:
    """Returns this process's user, and the user who called sudo, if there is one."""
    caller = os.environ.get("SUDO_UID", "")
    return [os.geteuid(), int(caller)] if caller.isdecimal() else [os.geteuid()]


def part_open_to_others(path: Path) -> Path | None:
    """Returns the first component of a path that another user could replace, or None if the path is safe.

    Raises OSError if a component cannot be read.
    """
    # In a user namespace, the machine's root user has another uid, so the owner of / is trusted too.
    users = {0, Path("/").stat().st_uid, *own_users()}
    groups = {0, *_private_groups(users)}
    real = path.resolve()
    for part in (*reversed(real.parents), real):
        status = part.stat()
        others_may_write = stat.S_IWOTH if status.st_gid in groups else stat.S_IWOTH | stat.S_IWGRP
        writable = status.st_mode & others_may_write
        # In a sticky folder such as /tmp, only an entry's owner can replace it.
        sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        if status.st_uid not in users or (writable and not sticky):
            return part
    return None


def _private_groups(users: set[int]) -> set[int]:
    """Returns the users' personal groups.

    Many systems give each user a group of the same name, and let that group write to the user's files.
    """
    groups = set()
    for user in users:
        with suppress(KeyError):
            account = pwd.getpwuid(user)
            if grp.getgrgid(account.pw_gid).gr_name == account.pw_name:
                groups.add(account.pw_gid)
    return groups
