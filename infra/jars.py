"""Apache Kafka's jars: downloaded once, and checked against the shipped SHA-256 list on every start."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track

from ..models.errors import InputError

JAR_LIST = Path(__file__).with_name("kafka-jars.txt")


class Jar(NamedTuple):
    group: str
    name: str
    version: str
    sha256: str

    def path(self, cache: Path) -> Path:
        return cache.joinpath(*self.group.split("."), self.name, self.version, f"{self.name}-{self.version}.jar")

    def is_intact(self, cache: Path) -> bool:
        path = self.path(cache)
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def fetch_jars(cache: Path | None = None) -> list[Path]:
    cache = cache or user_cache_path("framewatch") / "jars"
    cache.mkdir(parents=True, exist_ok=True)
    jars = [Jar(*line.replace(":", " ").split()) for line in JAR_LIST.read_text().splitlines()]
    with FileLock(cache / ".lock"), ThreadPoolExecutor(8) as pool:
        if missing := [jar for jar in jars if not jar.is_intact(cache)]:
            downloads = pool.map(lambda jar: _download(jar, cache), missing)
            list(track(downloads, "Downloading Apache Kafka (45 MB)", len(missing), console=Console(stderr=True)))
    return [jar.path(cache) for jar in jars]


def _download(jar: Jar, cache: Path) -> None:
    from jgo.maven import MavenContext  # Slow to import, and needed only on the first start.

    jar.path(cache).unlink(missing_ok=True)
    context = MavenContext(repo_cache=cache, local_repos=[], timeout=60)
    try:
        context.project(jar.group, jar.name).at_version(jar.version).artifact().resolve()
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot download {jar.name} {jar.version} for the embedded broker: {error}") from error
    if not jar.is_intact(cache):
        raise InputError(f"the download of {jar.name} {jar.version} does not match its checksum; try again")
