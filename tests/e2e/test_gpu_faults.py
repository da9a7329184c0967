"""What would end a GPU is refused before it gets there, and a GPU that is lost ends the daemon."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.support import exported
from tests.support.daemon import PATIENCE, refused
from tests.support.simulated_gpus import GpuDaemon

TABLE = exported.noise(5, 3)
# Each has a function of that table and two indexes, a pair that it takes, and some that it does not.
OPERATORS = {
    "embedding": (lambda t, i: functional.embedding(i, t), [0, 4], [5, 0], [0, -1]),
    "embedding_bag": (lambda t, i: functional.embedding_bag(i[None], t), [0, 4], [0, 5]),
    "index": (lambda t, i: t[i], [-5, 4], [-6, 0], [0, 5]),
    "index_of_columns": (lambda t, i: t[:, i], [-3, 2], [0, 3]),
    "index_put": (lambda t, i: t.clone().index_put_((i,), t[0]), [-5, 4], [5, 0]),
    "index_select": (lambda t, i: t.index_select(-1, i), [0, 2], [0, 3], [-1, 0]),
    "index_add": (lambda t, i: t.index_add(0, i, t[:2]), [0, 4], [0, 5]),
    "index_fill": (lambda t, i: t.index_fill(0, i, 1), [-5, 4], [0, 5]),
    "gather": (lambda t, i: t.gather(0, i[None]), [0, 4], [0, 5], [-1, 0]),
    "scatter": (lambda t, i: t.clone().scatter_(1, i[None], 1.0), [0, 2], [0, 3]),
    "take": (lambda t, i: t.take(i), [-15, 14], [0, 15]),
    "take_along_dim": (lambda t, i: t.take_along_dim(i[:, None], 0), [0, 4], [0, 5]),
    "one_hot": (lambda t, i: functional.one_hot(i, 4), [0, 3], [0, 4], [-1, 0]),
    "cross_entropy_loss": (lambda t, i: functional.cross_entropy(t[:2], i), [-100, 2], [0, 3]),
    "repeat_interleave": (lambda t, i: t[:2].repeat_interleave(i, 0, output_size=4), [1, 3], [5, -1], [1, 2]),
    "masked_scatter": (lambda t, i: t[0, :2].masked_scatter(i > 0, t[1, :1]), [0, 1], [1, 1]),
    "binary_cross_entropy": (
        lambda t, i: functional.binary_cross_entropy(i / 4, t[0, :2].sigmoid()),
        [1, 3],
        [1, 5],
    ),
}


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with GpuDaemon(state=tmp_path_factory.mktemp("state")) as daemon:
        yield daemon


@pytest.mark.parametrize("name", OPERATORS)
def test_operands_that_a_kernel_would_assert_on_are_refused(gpu, tmp_path, name):
    """ATen's CPU kernels would refuse them too, but in their own words, and with the name of an overload."""
    function, good, *bad = OPERATORS[name]
    model = exported.Function(lambda self, x: function(self.table, x), table=TABLE)
    gpu.load("model", exported.export(tmp_path, model, {"x": torch.tensor(good)}))
    for indexes in bad:
        with refused("INVALID_ARGUMENT", "operator 'aten::"):
            exported.answer(gpu, "model", {"x": torch.tensor(indexes)})
    (found,) = exported.answer(gpu, "model", {"x": torch.tensor(good)}).values()
    np.testing.assert_allclose(found, function(TABLE, torch.tensor(good)), rtol=1e-5)


def test_a_lost_gpu_fails_the_health_checks_and_ends_the_daemon_once_the_cpus_requests_have(zoo, tmp_path):
    daemon = GpuDaemon("--models", zoo, state=tmp_path)
    daemon.load("on-cpu", zoo / "endless", device="cpu")
    on_gpu = daemon.hold(max_tokens=3000)
    with daemon.reading(daemon.hold("on-cpu")):
        daemon.gpus[0].set(lost=1)
        with refused("UNAVAILABLE", "cuda:0 has failed until the daemon is restarted: a simulated assertion"):
            list(on_gpu)
        daemon.await_log("stopping once the requests in flight have finished")
        assert daemon.get("/healthz")[0] == daemon.get("/readyz")[0] == 503
    assert daemon.process.wait(PATIENCE) == 1
    daemon.reader.join()
    assert "a simulated assertion" in daemon.lines[-2]
