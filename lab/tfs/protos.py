"""TF Serving's real message types, taken from the descriptors in its makers' wheels."""

from __future__ import annotations

import ast
import sys
import tempfile
import zipfile
from pathlib import Path

from lab.workspace import run, say

WHEELS = Path(__file__).with_name("wheels.txt")
PROTOS = (
    "tensorflow/core/framework/types",
    "tensorflow/core/framework/tensor_shape",
    "tensorflow/core/framework/resource_handle",
    "tensorflow/core/framework/tensor",
    "tensorflow_serving/apis/model",
    "tensorflow_serving/apis/predict",
)


def descriptor_set() -> bytes:
    """A FileDescriptorSet, for `protoc --descriptor_set_in`."""
    say("Downloading TensorFlow's wheels for their message types: 250 MB, once.")
    with tempfile.TemporaryDirectory() as scratch:
        one_platform = ("--only-binary=:all:", "--python-version=3.11", "--platform=manylinux2014_x86_64")
        run(sys.executable, "-m", "pip", "download", "--no-deps", *one_platform, "--dest", scratch, "-r", WHEELS)
        wanted = {f"{name}_pb2.py" for name in PROTOS}
        descriptors = []
        for path in sorted(Path(scratch).iterdir()):
            with zipfile.ZipFile(path) as wheel:
                descriptors += [_descriptor(wheel.read(name)) for name in sorted(wanted & set(wheel.namelist()))]
    return b"".join(b"\n" + _varint(len(descriptor)) + descriptor for descriptor in descriptors)


def _descriptor(module: bytes) -> bytes:
    constants = (node.value for node in ast.walk(ast.parse(module)) if isinstance(node, ast.Constant))
    return max((value for value in constants if isinstance(value, bytes)), key=len)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
