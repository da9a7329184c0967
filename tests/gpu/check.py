"""Checks the engine on a real GPU, with the programs of `make gpu-kit`.

Wrong answers and broken budgets fail it. Speeds are recorded beside their peers'. It can be rehearsed.
On the CPU, all that needs no GPU runs in earnest. Under the null runtime every step runs, but no value is
judged.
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

from tests.gpu import answers, budgets, kernels, speeds
from tests.gpu.rig import Rig


class Step(NamedTuple):
    run: Callable
    limit: int  # In seconds.
    models: tuple = ()  # These are written while earlier steps run.
    needs_gpu: bool = False


# The cheapest come first, so that a stay which is cut short has learned the most.
STEPS = {
    "kernels": Step(kernels.first_contact, 60, needs_gpu=True),
    "tf32": Step(answers.tf32, 60),
    "encoders": Step(answers.encoders, 90),
    "programs": Step(answers.programs, 90),
    "loading": Step(budgets.loading, 90),
    "tuning": Step(answers.tuning, 120),
    "headroom": Step(budgets.headroom, 120, ("SmolLM2-135M-Instruct",), needs_gpu=True),
    "pressure": Step(budgets.pressure, 180, ("SmolLM2-1.7B",), needs_gpu=True),
    "training": Step(budgets.training, 180, ("SmolLM2-1.7B",), needs_gpu=True),
    "resident": Step(speeds.resident, 300, ("resident",)),
    "sanitizer": Step(kernels.sanitizer, 300, needs_gpu=True),
    "dense": Step(budgets.dense, 300, ("large",)),
    "mixture": Step(budgets.mixture, 300, ("mixture",)),
    "streaming": Step(speeds.streaming, 300, ("large",)),
    "generators": Step(answers.generators, 600),
}


class OutOfTime(BaseException):
    """It ends the whole step, which an Exception in one of its parts does not."""


def interrupt(*_):
    raise OutOfTime("the step has passed its time limit; --limit raises that")


def versions(device):
    found = {"device": device, "pytorch": torch.__version__, "transformers": transformers.__version__}
    if device.startswith("cuda"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        found["driver"] = subprocess.check_output(query, text=True).split()[0]
        found["product"] = torch.cuda.get_device_name(device)
    return found


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kit", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True, help="a JSON file, written after every step")
    parser.add_argument("--device", default="cuda:0", help="or, to rehearse, cpu or null")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS), help="these steps, in order")
    parser.add_argument("--limit", type=int, help="seconds for each step, in place of its own")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    device = arguments.device
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU here; `make gpu-check DEVICE=null` rehearses the checks without one")
    if (built_for := (arguments.kit / "pytorch").read_text().strip()) != torch.__version__:
        wanted = torch.__version__.split("+")[0]
        sys.exit(f"the kit is for PyTorch {built_for}; run `make gpu-kit PYTORCH={wanted}`")
    results = {"versions": versions(device), "seconds": {}}
    print(*results["versions"].values(), sep=", ")
    steps = {name: STEPS[name] for name in arguments.only if device != "cpu" or not STEPS[name].needs_gpu}
    signal.signal(signal.SIGALRM, interrupt)
    with tempfile.TemporaryDirectory() as work:
        rig = Rig(arguments.kit, device, Path(work))
        try:
            for name, step in {"start": Step(lambda rig: rig.start(steps.values()), 60), **steps}.items():
                print(f"\n== {name}")
                start = time.monotonic()
                signal.alarm(arguments.limit or step.limit)
                try:
                    step.run(rig)
                except (Exception, OutOfTime):
                    rig.fail(name)
                signal.alarm(0)
                results["seconds"][name] = round(time.monotonic() - start)
                print(f"({results['seconds'][name]} s)")
                arguments.results.write_text(json.dumps(results | rig.record, indent=1))
                if "start" in rig.record["failures"]:
                    break
        finally:
            rig.close()
    failures = rig.record["failures"]
    print(
        f"\ngpu-check: {'FAILED: ' + '; '.join(failures) if failures else 'passed'}; see {arguments.results}"
    )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
