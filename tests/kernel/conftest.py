import platform
import shutil

import pytest

from tests.kernel import images
from tests.kernel.guest import Guest
from tests.support import models
from tests.support.daemon import MIB
from tests.support.programs import ROOT, run


@pytest.fixture(scope="session")
def guest_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest-models")
    # A conversation's state is 8 MiB from its first token, and a token costs about one pass over it.
    shape = {
        "hidden_size": 32,
        "expand": 16,
        "num_heads": 8,
        "head_dim": 64,
        "n_groups": 1,
        "state_size": 256,
    }
    models.save(folder / "stateful", models.mamba2(**shape, num_hidden_layers=16, chunk_size=4))
    heavy = models.synthesize(folder / "heavy", num_hidden_layers=13)
    assert (heavy / "model.safetensors").stat().st_size > 400 * MIB
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def guest(guest_models, tmp_path_factory):
    version = run("ballast", "--version").stdout.split()[1]
    package = ROOT / f"build/dist/ballast-{version}-linux-x86_64-cpu"
    assert platform.machine() == "x86_64", "the guest is an x86-64 machine, so it needs a package for one"
    assert package.is_dir(), "there is no package: run `make kernel-test`"
    images.prepare_host()
    folder = tmp_path_factory.mktemp("guest")
    kernel, root = images.make_system(folder)
    contents = {"root": root, "package": package, "models": guest_models}
    disks = {name: images.make_disk(content, folder / f"{name}.ext4") for name, content in contents.items()}
    with Guest(kernel, **disks) as machine:
        machine.await_prompt()
        yield machine
    shutil.rmtree(folder)
