"""Builds the optional extensions. All else is in setup.cfg."""

from Cython.Build import cythonize
from setuptools import Extension, setup

FOLDER = "txrocket/loops"

extensions = cythonize(
    [
        Extension(
            "txrocket.loops.compiled",
            [f"{FOLDER}/compiled.pyx"],
            include_dirs=[FOLDER],
            depends=[f"{FOLDER}/crc32.h"],
            extra_compile_args=["-g0"],
        ),
        Extension(
            "txrocket.runtime.many_files_compiled",
            ["txrocket/runtime/many_files_compiled.pyx"],
            extra_compile_args=["-g0"],
        ),
    ],
    build_dir="build",
)
for extension in extensions:
    extension.optional = True  # without a compiler, its twin in Python is used
setup(ext_modules=extensions)
