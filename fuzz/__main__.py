"""Runs fuzz targets under atheris. A finding stops the run and is saved under build/fuzz/."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from twisted.logger import globalLogBeginner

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
        sys.exit(rerun_with_sanitizer())
    if len(names) == 1:
        fuzz(names[0], arguments.seconds, arguments.replay)
    for name in names:  # libFuzzer ends its process, so each gets its own
        command = [sys.executable, "-m", "fuzz", name, f"--seconds={arguments.seconds}"]
        if status := subprocess.run(command).returncode:
            sys.exit(status)


def rerun_with_sanitizer() -> int:
    """On a copy of the package, whose extension is built with AddressSanitizer."""
    import atheris

    copy, flags = WORK / "sanitized", "-fsanitize=address -fno-omit-frame-pointer"
    ignored = shutil.ignore_patterns("*.so")
    shutil.copytree("txrocket", copy / "txrocket", ignore=ignored, dirs_exist_ok=True)
    build = ["setup.py", "--quiet", "build_ext", "--force", f"-b{copy}", f"-t{copy}/objects"]
    # Linked without the compiler's own runtime, as the fuzzer brings one.
    compiling = {"CFLAGS": f"{flags} -O1 -static-libasan", "CC": "gcc"}
    subprocess.run([sys.executable, *build], env=os.environ | compiling, check=True)
    running = {
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0",  # the interpreter frees little at its exit
        "PYTHONMALLOC": "malloc",
    }
    start = f"import sys; sys.path.insert(0, {str(copy)!r}); import fuzz.__main__"
    return subprocess.call([sys.executable, "-c", start, *sys.argv[1:]], env=os.environ | running)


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
