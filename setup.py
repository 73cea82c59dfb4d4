"""Builds the optional extensions. All else is in setup.cfg."""

import sys

from Cython.Build import cythonize
from setuptools import Extension, setup

FOLDER = "txrocket/loops"

IS_WINDOWS = sys.platform == "win32"
FLAGS = [] if IS_WINDOWS else ["-g0"]

loops = Extension(
    "txrocket.loops.compiled",
    [f"{FOLDER}/compiled.pyx"],
    include_dirs=[FOLDER],
    depends=[f"{FOLDER}/crc32.h"],
    extra_compile_args=FLAGS,
)
many_files = Extension(
    "txrocket.runtime.many_files_compiled",
    ["txrocket/runtime/many_files_compiled.pyx"],
    extra_compile_args=FLAGS,
)
extensions = cythonize([loops] if IS_WINDOWS else [loops, many_files], build_dir="build")
for extension in extensions:
    extension.optional = True  # where it does not compile, its twin in Python is used
setup(ext_modules=extensions)
