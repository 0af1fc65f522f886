"""Names for URLs and paths that are safe to log and to publish in alerts."""

import os
import re
from pathlib import Path

from .errors import InputError

HIDDEN_HOST = "camera"
_SCHEME = re.compile(r"[a-z][a-z0-9+]*", re.IGNORECASE)
_PORT = r"(:\d{1,5})?"
_IP_ADDRESS = re.compile(rf"(\d{{1,3}}(\.\d{{1,3}}){{3}}|\[[0-9a-f]*:[0-9a-f:.]*\]|localhost){_PORT}", re.IGNORECASE)
_DOMAIN_NAME = re.compile(rf"([a-z0-9-]+\.)+[a-z]+{_PORT}", re.IGNORECASE)
_SINGLE_LABEL = re.compile(r"[a-z0-9-]+", re.IGNORECASE)
_URL_SYNTAX = re.compile(r"[@:;?=]|%40|^\W*((rt[sm]ps?|https?)\W|\d{1,3}(\.\d{1,3}){3})", re.IGNORECASE)


def redact_url(url: str) -> str:
    """Return only scheme and host: cameras carry passwords in the user information, path and query.

    Passwords are often not percent-encoded, so text that could be part of one is never returned as the host.
    """
    scheme, _, remainder = url.partition("://")
    if not _SCHEME.fullmatch(scheme):
        return f"unknown://{HIDDEN_HOST}"
    user_information, at_sign, after_at_sign = remainder.rpartition("@")
    host = re.split(r"[/?#&;]", after_at_sign)[0]
    if not at_sign:
        # A single label with a port, such as admin:12345, may be a login whose host is missing.
        patterns = [_IP_ADDRESS, _DOMAIN_NAME, _SINGLE_LABEL]
    elif re.search(r"[/?#&;=]", user_information):
        patterns = [_IP_ADDRESS]  # The @ may be inside a password in the path or query.
    else:
        patterns = [_IP_ADDRESS, _DOMAIN_NAME]
    is_host = any(pattern.fullmatch(host) for pattern in patterns)
    return f"{scheme}://{host if is_host else HIDDEN_HOST}"


def path_exists(path: Path) -> bool:
    """Path.exists would raise an OSError that quotes the path if a name in it is too long."""
    return os.path.exists(path)  # noqa: PTH110


def require_existing_path(path: Path, expected: str = "file or folder") -> None:
    """Raise InputError if `path` does not exist. The message omits the part that could be a mistyped URL."""
    if path_exists(path):
        return
    parent = next((parent for parent in path.parents if path_exists(parent)), Path(path.anchor))
    if not _URL_SYNTAX.search(str(path.relative_to(parent))):
        raise InputError(f"{path}: no such {expected}")
    raise InputError(
        f"{parent / '***'}: no such {expected}. The name is hidden because it may be a URL with a password; "
        "where a stream is accepted, its URL has the form rtsp://user:password@host/path"
    )
