"""The Python client's wheel."""

import shutil
import subprocess
import sys

from tests.support.programs import ROOT


def build_wheel(work):
    """It is built from a copy, since setuptools writes beside the source."""
    made = shutil.ignore_patterns("build", "*.egg-info", "*.pyi", "*.bin")
    for part in ["client/python", "proto"]:
        shutil.copytree(ROOT / part, work / "source" / part, ignore=made)
    build = f"from setuptools import build_meta; build_meta.build_wheel({str(work)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=work / "source/client/python", check=True)
    return next(work.glob("*.whl"))
