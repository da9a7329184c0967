"""The steps that are about Ballast's own kernels, each of which runs in an engine's start."""

import re
import shutil

from tests.gpu.rig import PROMPT
from tests.support import models


def first_contact(rig):
    with rig.engine() as engine:
        log = engine.log.read_text()
    passed, count = map(int, re.search(r"(\d+) of (\d+) kernels have passed", log).groups())
    rig.note(
        "the kernels' own checks", passed=passed, count=count, start_seconds=engine.record["start_seconds"]
    )
    assert passed == count, re.findall("will not use .*", log)


def sanitizer(rig):
    """Without LibTorch's cache, each tensor has bounds of its own."""
    assert shutil.which("compute-sanitizer") or not rig.computes, "compute-sanitizer is not on the PATH"
    folder = models.save(rig.work / "sanitized", models.llama())
    for tool in ["memcheck", "synccheck", "racecheck"]:
        report = rig.work / f"{tool}.log"
        wrapper = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"] if tool == "memcheck" else []
        if rig.computes:  # It needs the real driver.
            wrapper += [
                "compute-sanitizer",
                "--tool",
                tool,
                "--kernel-name",
                "kns=RunKernel",
                "--log-file",
                report,
            ]
        with rig.part(tool):
            with rig.engine(wrapper=wrapper) as engine:
                engine.load(folder, quantize="int4")
                engine.generate_all([PROMPT, models.random_ids(150)], 4, logits=False)
            if rig.computes:
                assert re.search(r"SUMMARY: 0 (errors|hazards)", report.read_text()), report.read_text()[
                    :3000
                ]
