"""Runs libFuzzer on each parser. Corpora and findings are kept in the work folder."""

import argparse
import concurrent.futures
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.fuzz import seeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fuzzer", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("only", nargs="*", choices=seeds.PARSERS)
    arguments = parser.parse_args()
    subjects = {}
    for name in arguments.only or seeds.PARSERS:
        shutil.rmtree(arguments.work / name / "subject", ignore_errors=True)
        subjects[name], _ = seeds.plant(name, arguments.work.absolute() / name)

    def fuzz(name):
        folder = arguments.work / name
        flags = [
            f"-max_total_time={arguments.seconds}",
            "-timeout=20",
            "-malloc_limit_mb=256",
            f"-artifact_prefix={folder}/",
        ]
        with (folder / "log").open("w") as log:
            env = os.environ | {"FUZZ_FILE": str(subjects[name])}
            code = subprocess.run(
                [arguments.fuzzer, *flags, folder / "corpus"], env=env, stderr=log
            ).returncode
        done = re.search(r"Done .*", (folder / "log").read_text(errors="replace"))
        print(f"{name}: {done[0] if code == 0 else f'FINDING; see {folder}/log'}", flush=True)
        return code

    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        sys.exit(any(list(pool.map(fuzz, subjects))))


if __name__ == "__main__":
    main()
