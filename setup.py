"""Builds the optional extension. All else is in setup.cfg."""

from Cython.Build import cythonize
from setuptools import Extension, setup

FOLDER = "txrocket/loops"

(extension,) = cythonize(
    Extension(
        "txrocket.loops.compiled",
        [f"{FOLDER}/compiled.pyx"],
        include_dirs=[FOLDER],
        depends=[f"{FOLDER}/crc32.h"],
        extra_compile_args=["-g0"],
    ),
    build_dir="build",
)
extension.optional = True  # without a compiler, its twin in Python is used
setup(ext_modules=[extension])
