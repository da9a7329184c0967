import pytest
import torch

from tests.support import models
from tests.support.daemon import Daemon
from tests.support.programs import SANITIZED


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the trials of tests/stress in their long forms")


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # Other processes of tests have the other cores.
        torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if SANITIZED and item.get_closest_marker("process_size"):
            item.add_marker(pytest.mark.xfail(reason="the sanitizers' own memory changes its figures"))


@pytest.fixture
def amount(request):
    return lambda quick, long: long if request.config.getoption("--long") else quick


@pytest.fixture
def start(tmp_path):
    """Starts daemons that end with the test, and checks that each kept its promises.

    Many of these tests count steps, or need one answer to last as long as another. Drafts make both depend on
    timing, so these daemons have them only if a test asks for `drafts`. The shared daemon always has them.
    """
    daemons = []

    def start_daemon(*flags, drafts=False, **options):
        if not drafts:
            options["env"] = {"BALLAST_DRAFT": "none"} | (options.get("env") or {})
        options.setdefault("state", tmp_path / f"state-{len(daemons)}")
        daemons.append(Daemon(*flags, **options))
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.close()


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """A folder of small models, which no test changes."""
    folder = tmp_path_factory.mktemp("zoo")
    models.save(folder / "llama", models.llama(), tokenizer="byte_level")
    models.save(folder / "ids-only", models.llama())
    models.save(folder / "bert", models.bert(), tokenizer="word_piece")
    models.save(folder / "windowed", models.llama("mistral", sliding_window=40))
    models.save(folder / "mamba", models.mamba())
    models.save(folder / "mamba2", models.mamba2())
    # It can generate for longer than any test waits.
    models.save(folder / "endless", models.llama(max_position_embeddings=200_000), tokenizer="byte_level")
    return folder


@pytest.fixture(scope="session")
def shared(zoo, tmp_path_factory):
    """A daemon for tests that need none of their own. Each loads its models under names of its own.

    Only its first 256 names get counters of their own, so a test of a model's counters starts another.
    """
    with Daemon("--models", zoo, state=tmp_path_factory.mktemp("state")) as daemon:
        yield daemon


@pytest.fixture
def serve(shared, tmp_path):
    """Loads a folder into the shared daemon, and returns its name there."""
    names = []

    def load(folder, **options):
        names.append(f"{tmp_path.name}-{len(names)}")
        shared.load(names[-1], folder, **options)
        return names[-1]

    yield load
    for name in names:
        shared.triton.unload_model(name)
