"""Programs under the budget, and with bad files and bad requests."""

import concurrent.futures
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import exported
from tests.support.daemon import MIB, Stream, refused, tensors
from tests.support.exported import (
    BATCH,
    Function,
    answer,
    assert_same,
    expected_of,
    export,
    export_case,
    made,
    noise,
)
from tests.support.http_tensors import http_client, http_outputs, http_refused, http_tensors

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    root = tmp_path_factory.mktemp("programs")
    for case in ("mlp", "several", "tied"):
        export_case(root / case, case)
    return root


@pytest.fixture
def archive(programs, tmp_path):
    return shutil.copytree(programs / "mlp", tmp_path / "copy") / "model.pt2"


@pytest.mark.parametrize("binary", [True, False])
def test_a_program_is_called_over_http(shared, serve, programs, binary):
    name, client = serve(programs / "several"), http_client(shared.http)
    build, (_, request), _ = exported.CASES["several"]
    expected = expected_of(made(build), request)
    inputs = http_tensors(binary, **exported.flattened(request))
    result = client.infer(name, inputs, outputs=http_outputs(dict.fromkeys(expected, binary)))
    assert_same({key: result.as_numpy(key) for key in expected}, expected)
    with http_refused(400, "no output 'bset'", "did you mean 'best'"):
        client.infer(name, inputs, outputs=http_outputs({"bset": binary}))


@pytest.mark.process_size
def test_a_program_three_times_the_budget_runs_within_it_with_the_same_bits(start, tmp_path):
    budget = 256 * MIB

    def forward(self, x):
        y = self.convolve(self.table(x).transpose(1, 2)).transpose(1, 2)
        return self.head(self.recur(y)[0][:, -1] @ self.input_major)[:, :100]

    model = made(
        lambda: Function(
            forward,
            table=nn.Embedding(70_000, 1024),
            convolve=nn.Conv1d(1024, 512, 3),
            recur=nn.GRU(512, 512, batch_first=True),
            input_major=nn.Parameter(noise(512, 8192) / 20),
            head=nn.Linear(8192, 16_000),
        )
    )
    request = {"x": torch.tensor([[5, 69_999, 0, 40_000, 7]] * 2)}
    file = export(tmp_path / "models/large", model, request) / "model.pt2"
    assert file.stat().st_size > 3 * budget
    small, large = (start("--models", tmp_path / "models", memory=memory) for memory in (budget, "2GiB"))
    resident = answer(large, "large", request)
    assert_same(resident, expected_of(model, request))
    for _ in range(2):
        assert answer(small, "large", request)["output_0"].tobytes() == resident["output_0"].tobytes()
    assert small.status("VmHWM") <= budget
    assert small.metric("ballast_evicted_bytes_total", model="large") > budget
    assert large.metric("ballast_evicted_bytes_total", model="large") == 0
    file.unlink()


def test_activations_are_freed_at_their_last_use(start, tmp_path):
    def chain(_, x):
        y = x.expand(2 * MIB) * 1
        for _ in range(100):
            y = y.sin()
        return y[:3]

    export(tmp_path / "models/chain", Function(chain), {"x": noise(1)})
    daemon = start("--models", tmp_path / "models", memory="256MiB")
    assert_same(answer(daemon, "chain", {"x": noise(1)}), expected_of(Function(chain), {"x": noise(1)}))


def test_a_run_that_cannot_fit_is_refused_whether_its_shapes_say_so_or_not(start, tmp_path):
    export(
        tmp_path / "models/outer",
        Function(lambda _, x: (x[:, None] * x).sum()),
        {"x": noise(5)},
        [{0: torch.export.Dim.AUTO}],
    )
    export(
        tmp_path / "models/hidden",
        Function(lambda _, x: x.repeat_interleave(x).sum()),
        {"x": torch.tensor([3, 4])},
    )
    torch.jit.trace(Function(lambda _, x: (x[:, None] * x).sum()), noise(5)).save(tmp_path / "model.pt")
    daemon = start("--models", tmp_path / "models", "--trust-torchscript", memory="256MiB")
    daemon.load("script", tmp_path)
    for name, small, large in [
        ("outer", torch.ones(3), torch.ones(50_000)),
        ("script", torch.ones(3), torch.ones(50_000)),
        ("hidden", torch.tensor([3, 0]), torch.tensor([3, 10**9])),
    ]:
        with refused("RESOURCE_EXHAUSTED", "--memory"):
            answer(daemon, name, {"x": large})
        assert answer(daemon, name, {"x": small})["output_0"] == 9


def test_torchscript_models_take_turns_in_a_budget_that_holds_one(start, tmp_path):
    model, request = made(lambda: exported.mlp(3000, 3)), {"input": noise(2, 77)}
    for name in "ab":
        (tmp_path / "models" / name).mkdir(parents=True)
        torch.jit.script(model).save(tmp_path / "models" / name / "model.pt")
    flags = ["--models", tmp_path / "models", "--trust-torchscript"]
    daemon = start(*flags, memory="384MiB")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda name: answer(daemon, name, request), "ababab"):
            assert_same(found, expected_of(model, request))
    assert daemon.metric("ballast_evicted_bytes_total") > 100 * MIB
    with refused("RESOURCE_EXHAUSTED", "torch.export"):
        answer(start(*flags, memory="256MiB"), "a", request)
    with refused("INVALID_ARGUMENT", "forward failed", "cannot be multiplied"):
        answer(daemon, "a", {"input": noise(2, 78)})
    with refused("INVALID_ARGUMENT", "offload", "held whole"):
        daemon.load("a", offload=0.5)


def test_metadata_comes_from_the_graph(shared, serve, programs):
    name = serve(programs / "several")
    metadata = shared.triton.get_model_metadata(name)
    assert [(each.name, each.datatype, list(each.shape)) for each in metadata.inputs] == [
        ("Features", "FP32", [-1, 9]),
        ("extra_bias", "INT8", [-1]),
        ("mask", "BOOL", [-1]),
    ]
    outputs = {each.name: (each.datatype, list(each.shape)) for each in metadata.outputs}
    assert outputs["parts_0"] == ("FP64", [-1, 1000])
    assert outputs["rows"] == ("INT64", [])
    assert len(shared.triton.get_model_config(name).config.output) == len(outputs) == 8
    assert "Features FP32 [0..64, 9]" in shared.cli("show", name).stdout
    only = shared.infer(name, exported.request_tensors(exported.several_inputs(3)), ["rows", "where"])
    assert list(exported.outputs_of(only)) == ["rows", "where"]


@pytest.mark.parametrize(
    ("changes", "fragments"),
    [
        ({"Features": None, "features": noise(4, 9)}, ["no input 'features'", "did you mean 'Features'"]),
        ({"mask": None}, ["'mask' is missing"]),
        ({"Features": noise(4, 9).double()}, ["'Features' is FP64, but must be FP32"]),
        ({"Features": np.array([b"a"], dtype=object)}, ["'Features' is 'BYTES'"]),
        ({"Features": noise(4, 8)}, ["shape [4, 8], but must be [0..64, 9]"]),
        ({"Features": noise(36)}, ["shape [36], but must be"]),
        ({"Features": noise(65, 9)}, ["shape [65, 9], but must be [0..64, 9]"]),
        ({"Features": noise(5, 9)}, ["'extra_bias' has shape [4]", "with 5 in dimension 0"]),
    ],
)
def test_a_wrong_input_is_named(shared, serve, programs, changes, fragments):
    request = {
        key: value for key, value in (exported.several_inputs(4) | changes).items() if value is not None
    }
    with refused("INVALID_ARGUMENT", *fragments):
        answer(shared, serve(programs / "several"), request)


def test_other_wrong_requests_are_named(shared, serve, programs):
    name = serve(programs / "tied")
    with refused("INVALID_ARGUMENT", "index 613 is outside", "0 to 612"):
        answer(shared, name, {"input_ids": torch.tensor([[5, 613]])})
    with refused("INVALID_ARGUMENT", "no output 'logits'"):
        shared.infer(name, tensors(input_ids=[[5, 6]]), ["logits"])
    with refused("INVALID_ARGUMENT", "has 3 bytes", "needs 16"):
        shared.api.Infer(
            model=name, inputs=[{"name": "input_ids", "datatype": "INT64", "shape": [1, 2], "data": b"abc"}]
        )
    with refused("INVALID_ARGUMENT", "is a program", "does not embed"):
        shared.api.Embed(model=name, texts=["a"])
    with refused("INVALID_ARGUMENT", "is a generator", "does not run as a program"):
        shared.api.Infer(model="llama")


def test_derived_sizes_and_lower_bounds_are_enforced(shared, serve, tmp_path):
    half = torch.export.Dim("half", min=4, max=10)
    name = serve(
        export(
            tmp_path, Function(lambda _, x: x[1:].view(-1, 2).sum(1)), {"x": noise(11)}, [{0: 2 * half + 1}]
        )
    )
    assert answer(shared, name, {"x": noise(21)})["output_0"].shape == (10,)
    for size in (7, 12, 23):
        with refused("INVALID_ARGUMENT", f"shape [{size}], but must be [9..21]"):
            answer(shared, name, {"x": noise(size)})


def test_what_the_trace_assumed_of_sizes_is_enforced(shared, serve, tmp_path):
    model = Function(lambda _, x: x + 1 if x.shape[0] % 3 == 0 else x - 1)
    name = serve(export(tmp_path, model, {"x": noise(6)}, [{0: torch.export.Dim.AUTO}]))
    assert_same(answer(shared, name, {"x": noise(9)}), expected_of(model, {"x": noise(9)}))
    with refused("INVALID_ARGUMENT", "% 3"):
        answer(shared, name, {"x": noise(10)})


def test_requests_share_a_run_if_told_to_and_a_bad_one_fails_alone(start, programs):
    daemon = start()
    daemon.load("tied", programs / "tied", max_batch=16)
    requests = [exported.ids(rows, length) for rows, length in [(1, 5), (3, 5), (2, 5), (2, 7)] * 4]
    model = made(exported.CASES["tied"][0])

    def send_together(requests):
        with Stream(daemon.address) as stream:
            stream.send("tied", exported.request_tensors(exported.ids(16, 300)), "slow")
            with daemon.paused():
                for index, request in enumerate(requests):
                    stream.send("tied", exported.request_tensors(request), str(index))
            return [stream.next() for _ in range(len(requests) + 1)]

    def assert_answered(replies, count):
        results = {each.get_response().id: each for each in replies if not isinstance(each, Exception)}
        assert len(results) == count + 1
        for index, request in enumerate(requests):
            assert_same(exported.outputs_of(results[str(index)]), expected_of(model, request))

    assert_answered(send_together(requests), 16)
    assert daemon.metric("ballast_steps_total") < daemon.metric("ballast_step_requests_total") == 17
    assert_answered(send_together([*requests, {"input_ids": torch.full((1, 5), 700)}]), 16)
    with refused("INVALID_ARGUMENT", "max_batch", "'steps' is"):
        daemon.load("several", programs / "several", max_batch=8)


def rename_operator(target):
    def change(name, document):
        if name == "model.json":
            document["graph_module"]["graph"]["nodes"][2]["target"] = target

    return change


def edit_weight(**changes):
    def change(name, document):
        if name == "model_weights_config.json":
            entry = document["config"]["0.weight"]
            (entry if "use_pickle" in changes else entry["tensor_meta"]).update(changes)

    return change


@pytest.mark.parametrize(
    ("change", "fragments"),
    [
        (rename_operator("torch.ops.aten.from_file.default"), ["'aten.from_file.default' touches files"]),
        (rename_operator("torch.ops._c10d_functional.all_reduce.default"), ["all_reduce", "the network"]),
        (rename_operator("torch.ops.aten.levitate.default"), ["'aten.levitate.default' is unknown"]),
        (rename_operator("torch.ops.aten.relu.default"), ["'aten.relu.default' has no argument"]),
        (rename_operator("torch.ops.mine.custom.default"), ["'mine.custom.default' is not supported"]),
        (rename_operator("os.system"), ["'os.system' is not supported"]),
        (edit_weight(use_pickle=True), ["'0.weight' is pickled"]),
        (edit_weight(storage_offset={"as_int": 1}), ["damaged", "'0.weight' has shape [301, 77]"]),
        (edit_weight(dtype=99), ["dtype that is not supported"]),
        (lambda _, document: document.update(schema_version={"major": 9}), ["only 8 is supported"]),
    ],
)
def test_a_bad_program_is_refused_at_load_by_name(shared, archive, change, fragments):
    exported.repack(archive, change)
    with refused("FAILED_PRECONDITION", "model.pt2", *fragments):
        shared.load("bad", archive.parent)


def test_a_damaged_archive_is_named(shared, archive):
    whole = archive.read_bytes()
    exported.repack(archive, compression=zipfile.ZIP_DEFLATED)
    for content, fragment in [
        (archive.read_bytes(), "is compressed"),
        (whole[: len(whole) // 2], "truncated"),
        (b"", "not a ZIP archive"),
        (whole.replace(b"aten.gelu", b"aten.relu"), "fails its checksum"),
        (whole.replace(b"weights/weight_1", b"weights/weight_x"), "'data/weights/weight_1' is missing"),
        (whole[:1000] + whole[2000:], "damaged"),
    ]:
        archive.write_bytes(content)
        with refused("FAILED_PRECONDITION", "model.pt2", fragment):
            shared.load("bad", archive.parent)


def test_a_damaged_torchscript_file_is_named(start, tmp_path):
    daemon, file = start("--trust-torchscript"), tmp_path / "model.pt"
    torch.save({"weight": noise(3)}, file)
    with refused("FAILED_PRECONDITION", "is not TorchScript"):
        daemon.load("bad", tmp_path)
    torch.jit.script(nn.Linear(300, 300)).save(file)
    file.write_bytes(file.read_bytes().replace(b"weight", b"w\0ight"))
    with refused("FAILED_PRECONDITION", "cannot be loaded as TorchScript"):
        daemon.load("bad", tmp_path)


def test_a_replaced_program_is_noticed(shared, serve, archive):
    name, request = serve(archive.parent), {"input": noise(2, 77)}
    answer(shared, name, request)
    model = made(lambda: exported.mlp(400))
    export(archive.parent, model, request, [{0: BATCH}])
    assert_same(answer(shared, name, request), expected_of(model, request))


def test_the_command_reads_and_writes_npy_and_json(shared, serve, programs, tmp_path):
    name, request = serve(programs / "several"), exported.several_inputs(4)
    expected = expected_of(made(exported.Several), request)
    np.save(tmp_path / "features.npy", np.asfortranarray(request["Features"].numpy().astype(">f4")))
    (tmp_path / "rest.json").write_text(json.dumps({"mask": request["mask"].tolist()}))
    arguments = [
        "infer",
        name,
        f"Features={tmp_path}/features.npy",
        "extra_bias=[0, 1, 2, 3]",
        tmp_path / "rest.json",
    ]
    assert "parts_0" in shared.cli(*arguments, "-o", tmp_path / "out").stdout
    assert_same({key: np.load(tmp_path / f"out/{key}.npy") for key in expected}, expected)
    printed = json.loads(shared.cli(*arguments, "--json").stdout)
    assert printed["best"][1] == "-Infinity"
    assert_same({key: np.array(printed[key], value.dtype) for key, value in expected.items()}, expected)
    assert shared.cli(*arguments, "--only", "rows", "-o", tmp_path / "rows.npy").returncode == 0
    assert np.load(tmp_path / "rows.npy") == 4

    piped = shared.cli(
        "infer", serve(programs / "mlp"), "-", "--json", stdin=json.dumps(noise(2, 77).tolist())
    )
    assert np.shape(json.loads(piped.stdout)["output_0"]) == (2, 5)
    cut = io.BytesIO()
    np.save(cut, np.zeros((4, 9), np.float32))
    (tmp_path / "cut.npy").write_bytes(cut.getvalue()[:-1])
    for argument, fragment in [
        ("extra_bias=[0, 300]", "'300' is not INT8"),
        ("Features=[[1], [2, 3]]", "not all of one length"),
        ("Features=[1,", "neither .npy nor JSON"),
        (f"Features={tmp_path}/cut.npy", "143 bytes for shape [4, 9]"),
        ("Features=absent.npy", "cannot read 'absent.npy'"),
        ("[1]", "NAME=VALUE"),
    ]:
        assert fragment in shared.cli("infer", name, argument).stderr
