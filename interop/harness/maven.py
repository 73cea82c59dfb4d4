"""The Maven project in `interop/java`: building it when it has changed, and its classpaths."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1] / "java"


def missing_tools() -> list[str]:
    return [tool for tool in ("java", "javac", "mvn") if shutil.which(tool) is None]


def classpath(module: str) -> str:
    """The classes of `module` and all that they depend on."""
    build()
    target = PROJECT / module / "target"
    return os.pathsep.join([str(target / "classes"), (target / "classpath.txt").read_text()])


@functools.cache
def build() -> None:
    stamp = PROJECT / "target" / "built-from"
    stamp.parent.mkdir(exist_ok=True)
    with stamp.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests and benchmarks may start side by side.
        digest = _digest_of_sources()
        if stamp.exists() and stamp.read_text() == digest and _classpaths_exist():
            return
        stamp.unlink(missing_ok=True)
        command = ["mvn", "--batch-mode", "--quiet", "compile"]
        result = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=900)
        if result.returncode != 0:
            raise RuntimeError(f"Maven could not build {PROJECT}:\n{result.stdout}{result.stderr}")
        stamp.write_text(digest)


def _digest_of_sources() -> str:
    digest = hashlib.sha256()
    for path in sorted([*PROJECT.rglob("pom.xml"), *PROJECT.glob("*/src/**/*.java")]):
        digest.update(bytes(path) + path.read_bytes())
    return digest.hexdigest()


def _classpaths_exist() -> bool:
    """False once a `target` folder or Maven's cache of jars has been cleared."""
    listings = [pom.parent / "target" / "classpath.txt" for pom in PROJECT.glob("*/pom.xml")]
    return all(map(Path.exists, listings)) and all(
        Path(entry).exists()
        for listing in listings
        for entry in listing.read_text().split(os.pathsep)
    )
