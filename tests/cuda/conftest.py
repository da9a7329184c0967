import shutil

import pytest

from tests.cuda.null_gpus import NullDaemon


@pytest.fixture
def start(tmp_path):
    """Its daemons end with the test, and its folder with them, since converted weights are large."""
    daemons = []

    def start_daemon(*flags, **settings):
        daemons.append(NullDaemon(*flags, state=tmp_path / f"state-{len(daemons)}", **settings))
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.close()
    shutil.rmtree(tmp_path)
