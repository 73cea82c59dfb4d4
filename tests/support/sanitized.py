"""A copy of the package whose extensions stop at any bad access or undefined behaviour."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent.parent
_FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"


def build(folder: Path, compiler: str = "gcc") -> None:
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(PROJECT / "txrocket", folder / "txrocket", ignore=ignored, dirs_exist_ok=True)
    shutil.copy(PROJECT / "setup.py", folder)
    # Linked without the sanitizers' own code, which is loaded ahead of the interpreter.
    settings = {"CC": f"{compiler} {_FLAGS}", "CFLAGS": "-O1", "LDSHARED": "cc -shared"}
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--force", "--build-lib=."]
    subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, capture_output=True)


def gcc_runtime() -> str:
    names = ["-print-file-name=libasan.so", "-print-file-name=libubsan.so"]
    return " ".join(subprocess.check_output(["gcc", name], text=True).strip() for name in names)


def run(folder: Path, runtime: str, module: str, *arguments: str) -> int:
    """Run `module` of this project on the copy in `folder`, and return its exit status."""
    settings = {
        "LD_PRELOAD": runtime,
        # The interpreter frees little at its exit, and allocates too often to note where each time.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
        "PYTHONMALLOC": "malloc",
    }
    start = (
        f"import runpy, sys; sys.path.insert(0, {str(folder)!r}); "
        "import txrocket.loops.compiled as built; assert built.__file__.startswith(sys.path[0]); "
        f"runpy.run_module({module!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", start, *arguments]
    return subprocess.call(command, cwd=PROJECT, env=os.environ | settings)
