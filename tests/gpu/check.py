"""Checks the engine on a real GPU, or rehearses that on the CPU. scripts/gpu-check.sh builds what it needs.

Wrong answers and broken budgets fail it. Speeds are recorded beside their peers'.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from tests.gpu import answers, budgets, speeds
from tests.gpu.rig import Rig


class Step(NamedTuple):
    run: Callable
    models: tuple = ()  # These are written while earlier steps run.
    needs_gpu: bool = False


STEPS = {
    "generators": Step(answers.generators),
    "encoders": Step(answers.encoders),
    "programs": Step(answers.programs),
    "tf32": Step(answers.tf32),
    "tuning": Step(answers.tuning),
    "loading": Step(budgets.loading),
    "dense": Step(budgets.dense, ("large",)),
    "mixture": Step(budgets.mixture, ("mixture",)),
    "training": Step(budgets.training, ("SmolLM2-1.7B",), needs_gpu=True),
    "pressure": Step(budgets.pressure, ("SmolLM2-1.7B",), needs_gpu=True),
    "streaming": Step(speeds.streaming, ("large",)),
    "resident": Step(speeds.resident, ("SmolLM2-135M-Instruct",)),
}


class OutOfTime(BaseException):
    """It ends the whole step, which an Exception in one of its parts does not."""


def interrupt(*_):
    raise OutOfTime("the step has passed its time limit; --limit raises that")


def versions(device):
    found = {"device": device, "pytorch": torch.__version__, "transformers": transformers.__version__}
    if device != "cpu":
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        found["driver"] = subprocess.check_output(query, text=True).split()[0]
        found["product"] = torch.cuda.get_device_name(device)
    return found


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True, help="a JSON file, written after every step")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS), help="these steps, in order")
    parser.add_argument("--limit", type=int, default=900, help="seconds for each step")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    device = arguments.device
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU here; `make gpu-check DEVICE=cpu` rehearses the checks on the CPU")
    results = {"versions": versions(device), "seconds": {}}
    print(*results["versions"].values(), sep=", ")
    steps = {name: STEPS[name] for name in arguments.only if device != "cpu" or not STEPS[name].needs_gpu}
    signal.signal(signal.SIGALRM, interrupt)
    with tempfile.TemporaryDirectory() as work:
        signal.alarm(arguments.limit)
        rig = Rig(arguments.bin, device, Path(work))
        try:
            for step in steps.values():
                for model in step.models:
                    rig.start_writing(model)
            for name, step in steps.items():
                print(f"\n== {name}")
                start = time.monotonic()
                signal.alarm(arguments.limit)
                try:
                    step.run(rig)
                except (Exception, OutOfTime):
                    rig.fail(name)
                signal.alarm(0)
                results["seconds"][name] = round(time.monotonic() - start)
                print(f"({results['seconds'][name]} s)")
                arguments.results.write_text(json.dumps(results | rig.record, indent=1))
        finally:
            rig.close()
    failures = rig.record["failures"]
    print(
        f"\ngpu-check: {'FAILED: ' + '; '.join(failures) if failures else 'passed'}; see {arguments.results}"
    )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
