"""A test of a published model is skipped only when the hub cannot be reached."""

import errno
import socket
import unittest

import huggingface_hub
import pytest

from tests.support import models


def test_a_hub_that_refuses_connections_skips(monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = {"endpoint": f"http://127.0.0.1:{closed.getsockname()[1]}", "cache_dir": tmp_path}
        monkeypatch.setattr(
            models, "snapshot_download", lambda name, **_: huggingface_hub.snapshot_download(name, **place)
        )
        with pytest.raises(unittest.SkipTest):
            models.download("owner/model")


def test_a_full_disk_fails(monkeypatch):
    def fill_the_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(models, "snapshot_download", fill_the_disk)
    with pytest.raises((OSError, unittest.SkipTest)) as caught:
        models.download("owner/model")
    assert caught.type is OSError
