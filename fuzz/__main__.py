"""Runs fuzz targets under atheris. A finding stops the run and is saved under build/fuzz/."""

import argparse
import subprocess
import sys
from pathlib import Path

TARGETS = ("frames", "bodies", "records", "filters", "conf", "store", "requests")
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
    if len(names) == 1:
        fuzz(names[0], arguments.seconds, arguments.replay)
    for name in names:  # libFuzzer ends its process, so each gets its own
        command = [sys.executable, "-m", "fuzz", name, f"--seconds={arguments.seconds}"]
        if status := subprocess.run(command).returncode:
            sys.exit(status)


def fuzz(name: str, seconds: int, replay: str | None) -> None:
    import atheris

    with atheris.instrument_imports(include=["txrocket"]):
        from fuzz import targets

    run, seeds = targets.TARGETS[name]
    corpus = WORK / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={WORK}/{name}-"]
    atheris.Setup([name, *options, replay or str(corpus)], run)
    atheris.Fuzz()


main()
