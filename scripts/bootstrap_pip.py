"""Stands where ansible-test expects get-pip.py, and installs with the pip that comes with Python."""

import ensurepip
import runpy
import sys
from pathlib import Path

# Debian keeps the wheel outside the standard library.
folders = (Path(ensurepip.__file__).with_name("_bundled"), Path("/usr/share/python-wheels"))
sys.path.insert(0, str(next(wheel for folder in folders for wheel in folder.glob("pip-*.whl"))))
arguments = [word for word in sys.argv[1:] if word not in ("--no-setuptools", "--no-wheel")]
sys.argv = ["pip", "install", "--ignore-installed", *arguments]
runpy.run_module("pip", run_name="__main__")
