"""Adds what protoc makes of ballast.proto to the package: its descriptor, and its types."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent
PROTOS = HERE.parents[1] / "proto"


class BuildWithProto(build_py):
    def run(self) -> None:
        if not PROTOS.is_dir():
            raise SystemExit(f"{PROTOS} is missing; build a wheel straight from a whole checkout of Ballast")
        super().run()
        out = HERE if self.editable_mode else Path(self.build_lib)
        has_tools = importlib.util.find_spec("grpc_tools") is not None
        protoc = [sys.executable, "-m", "grpc_tools.protoc"] if has_tools else ["protoc"]
        outputs = [f"--pyi_out={out}", f"--descriptor_set_out={out}/ballast/v1/descriptors.bin"]
        subprocess.run([*protoc, f"-I{PROTOS}", *outputs, "ballast/v1/ballast.proto"], check=True)


setup(cmdclass={"build_py": BuildWithProto})
