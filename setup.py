"""Builds the JPEG kernel, if there is a C compiler. The rest of the project is described in pyproject.toml."""

import os
from glob import glob

from setuptools import Extension, setup

kernel = Extension(
    "shardsmith.images.jpeg_kernel._native",
    sources=sorted(glob("shardsmith/images/jpeg_kernel/*.c")),
    depends=glob("shardsmith/images/jpeg_kernel/*.h"),
    extra_compile_args=["/std:c11"] if os.name == "nt" else ["-O3", "-fvisibility=hidden"],
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
