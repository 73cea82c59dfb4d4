"""Runs fuzz targets under atheris. A finding stops the run and is saved under build/fuzz/."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from twisted.logger import globalLogBeginner

from tests.support import sanitized

TARGETS = (
    *("frames", "bodies", "records", "filters", "conf", "store", "requests", "loops"),
    *("http2", "calls"),
)
WORK = Path("build/fuzz")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--replay", metavar="FILE", help="run one saved input")
    arguments = parser.parse_args()
    names = arguments.targets or TARGETS
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    if names == ["loops"] and "asan" not in os.environ.get("LD_PRELOAD", ""):
        sys.exit(rerun_with_sanitizers())
    if len(names) == 1:
        fuzz(names[0], arguments.seconds, arguments.replay)
    for name in names:  # libFuzzer ends its process, so each gets its own
        command = [sys.executable, "-m", "fuzz", name, f"--seconds={arguments.seconds}"]
        if status := subprocess.run(command).returncode:
            sys.exit(status)


def rerun_with_sanitizers() -> int:
    """Clang lets the fuzzer see the compiled branches. With gcc it sees only those of the twin."""
    import atheris

    folder, runtime = (WORK / "sanitized").resolve(), f"{atheris.path()}/asan_with_fuzzer.so"
    if shutil.which("clang"):
        sanitized.build(folder, "clang -fsanitize=fuzzer-no-link")
    else:
        sanitized.build(folder)
    return sanitized.run(folder, runtime, "fuzz", *sys.argv[1:])


def fuzz(name: str, seconds: int, replay: str | None) -> None:
    import atheris

    with atheris.instrument_imports(include=["txrocket"]):
        from fuzz import targets

    globalLogBeginner.beginLoggingTo([], redirectStandardIO=False)
    run, seeds = targets.TARGETS[name]
    corpus = WORK / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={WORK}/{name}-"]
    atheris.Setup([name, *options, replay or str(corpus)], run)
    atheris.Fuzz()


main()
