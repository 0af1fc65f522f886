"""Keeping stored data private."""

import logging
import stat
from pathlib import Path

_GROUP_AND_OTHER_BITS = stat.S_IRWXG | stat.S_IRWXO

log = logging.getLogger(__name__)


def restrict_to_owner(path: Path) -> None:
    """Remove all permissions of the group and of other users from `path`, if it exists."""
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _GROUP_AND_OTHER_BITS:
            path.chmod(mode & ~_GROUP_AND_OTHER_BITS)
    except FileNotFoundError:
        pass
    except PermissionError as error:  # Another user owns it, or the file system has no modes.
        log.warning("%s may be readable by other users: chmod failed: %s", path, error.strerror)
