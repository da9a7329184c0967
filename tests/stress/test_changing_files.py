"""Whatever happens to a weight file that is in use, no answer is wrong, and no other model is harmed."""

import concurrent.futures
import random
import shutil
import threading
import time

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support import models
from tests.support.daemon import eventually, refused

PROMPTS = [models.random_ids(length, length) for length in (3, 40, 300)]


def in_halves(mode):
    def write(path, content, meanwhile):
        with path.open(mode, buffering=0) as file:
            file.write(content[: len(content) // 2])
            meanwhile()
            file.write(content[len(content) // 2 :])

    return write


def after(damage):
    def write(path, content, meanwhile):
        damage(path)
        meanwhile()
        path.write_bytes(content)

    return write


def rename(path, content, _):
    path.with_suffix(".part").write_bytes(content)
    path.with_suffix(".part").rename(path)


CHANGES = {
    "truncated": after(lambda path: path.open("r+b").truncate(5000)),
    "deleted": after(lambda path: path.unlink()),
    "copied over": lambda path, content, _: path.write_bytes(content),
    "renamed over": rename,
    "half copied": in_halves("wb"),
    "half overwritten in place": in_halves("r+b"),
}


@pytest.mark.parametrize("options", [{"offload": 1}, {"quantize": "int8"}], ids=str)
@pytest.mark.parametrize("change", CHANGES)
def test_each_answer_is_the_old_files_or_the_new_ones(start, tmp_path, amount, change, options):
    daemon, rng = start("--activation-cache", 0), random.Random(0)
    versions = [models.save(tmp_path / f"version-{seed}", models.llama(seed=seed)) for seed in (0, 1)]
    path = shutil.copytree(versions[0], tmp_path / "changing") / "model.safetensors"
    for folder in [*versions, path.parent]:
        daemon.load(folder.name, folder, **options)
    expected = [[daemon.logits(folder.name, prompt) for prompt in PROMPTS] for folder in versions]
    over = threading.Event()

    def version_of(name, index):
        found = daemon.logits(name, PROMPTS[index])
        (version,) = [
            version for version in (0, 1) if np.allclose(found, expected[version][index], atol=1e-2)
        ]
        return version

    def client(index):
        while not over.is_set():
            assert version_of("version-1", index) == 1
            try:
                version_of("changing", index)
            except InferenceServerException as error:
                if "FAILED_PRECONDITION" not in error.status():
                    raise

    def is_refused():
        with refused("FAILED_PRECONDITION", "model.safetensors"):
            version_of("changing", 0)

    def serves(version):
        try:
            return version_of("changing", 0) == version
        except InferenceServerException:  # It joined a try that began before the file was whole.
            return False

    with concurrent.futures.ThreadPoolExecutor() as pool:
        clients = [pool.submit(client, index) for index in range(len(PROMPTS))]
        try:
            for turn in range(1, amount(4, 60)):
                time.sleep(rng.random() / 30)
                CHANGES[change](path, (versions[turn % 2] / path.name).read_bytes(), is_refused)
                eventually(lambda turn=turn: serves(turn % 2))
        finally:
            over.set()
        for running in clients:
            running.result()
