"""Small programs that PyTorch exports for the tests, and its answers for them."""

import json
import warnings
import zipfile

import numpy as np
import torch
import transformers
from torch import nn
from torch.export import Dim
from torch.utils import _pytree

from tests.support import models
from tests.support.daemon import tensors

BATCH = Dim("batch", max=64)
LENGTH = Dim("length", max=300)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def made(build):
    """With seeded weights, and running statistics that matter."""
    torch.manual_seed(0)
    model = build()
    for name, buffer in model.named_buffers():
        if "running_" in name:
            buffer.uniform_(0.5, 1.5)
    return model.eval()


class Function(nn.Module):
    """Calls function(self, x), with the given members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            plain = type(member) is torch.Tensor
            self.register_buffer(name, member) if plain else setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def mlp(width=301, layers=2):
    inner = [part for _ in range(layers) for part in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(nn.Linear(77, width), nn.LayerNorm(width), *inner, nn.Linear(width, 5, bias=False))


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 48, 3, padding=1), nn.BatchNorm2d(48), nn.ReLU(inplace=True), nn.MaxPool2d(2),
        nn.Conv2d(48, 96, 3, stride=2, groups=2), nn.BatchNorm2d(96), nn.SiLU(),
        nn.ConvTranspose2d(96, 64, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(64, 7),
    )  # fmt: skip


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(9, 2000)
        self.scale = torch.full((2000,), 0.5)
        self.register_buffer("shift", noise(2000), persistent=False)

    def forward(self, Features, extra, *, mask, power=2):
        with torch.no_grad():
            y = self.project(Features) * self.scale + self.shift
        with torch.autocast("cpu", enabled=False):
            y = (y + extra["bias"].float()[:, None]) ** power
        best, where = y.masked_fill(mask[:, None], float("-inf")).max(1)
        halves = y.split(1000, 1)
        return {
            "best": best,
            "where": where,
            "parts": (halves[0].double(), halves[1][:, None, where[:1] * 0]),
            "steps": torch.arange(Features.shape[0] // 2 + 1, dtype=torch.int32),
            "chosen": mask.nonzero(),
            "rows": Features.shape[0],
            "weight": self.project.weight,
        }


def branching():
    def choose(self, x):
        def inner(y):
            return torch.cond(y[0, 0] > 0, self.second, torch.cos, (y,))

        return self.second(torch.cond(x.sum() > 0, self.first, inner, (x,)))

    return Function(choose, first=nn.Linear(200, 200), second=nn.Linear(200, 200))


def counting():
    """It writes to a small buffer, to a paged one through a view, and through a norm that does not say so."""

    def count(self, x):
        row = self.table[3]
        self.calls.add_(1)
        self.table[3, :200].copy_(x[0])
        normal = nn.functional.batch_norm(x, self.mean, self.variance, training=True)
        return nn.functional.linear(normal, self.table) * self.calls + row + self.mean

    return Function(
        count, calls=torch.ones(1), table=noise(200, 200), mean=torch.zeros(200), variance=torch.ones(200)
    )


def viewing():
    """Views of weights outlive other weights' use."""

    def view(self, x):
        early = self.first.weight.t()[:, 50:]
        return self.third(self.second(x)) @ early + self.first.weight[7, 50:]

    return Function(view, **{name: nn.Linear(200, 200) for name in ("first", "second", "third")})


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids, use_cache=False).logits


def ids(rows, length):
    return {"input_ids": torch.tensor([models.random_ids(length, seed) for seed in range(rows)])}


def several_inputs(rows):
    mask = torch.arange(rows) % 3 == 1
    return {"Features": noise(rows, 9), "extra": {"bias": torch.arange(rows).to(torch.int8)}, "mask": mask}


def signed(total, first):
    x = noise(3, 200).abs() * total
    x[0, 0] = first
    return {"x": x}


# For each: the module, the requests (the first is the example), and its dynamic shapes.
CASES = {
    "mlp": (mlp, [{"input": noise(rows, 77)} for rows in (4, 1, 64)], [{0: BATCH}]),
    "convolutions": (
        convolutions,
        [{"input": noise(2, 3, 20, 24)}, {"input": noise(5, 3, 38, 30)}],
        [{0: BATCH, 2: Dim.AUTO, 3: Dim.AUTO}],
    ),
    "lstm": (
        lambda: nn.LSTM(33, 130, 2, batch_first=True, bidirectional=True),
        [{"input": noise(rows, 11, 33)} for rows in (3, 6)],
        [{0: Dim.AUTO}],
    ),
    "tied": (
        lambda: Logits(models.llama(tie_word_embeddings=True)),
        [ids(2, 9), ids(1, 70), ids(5, 3)],
        [{0: BATCH, 1: LENGTH}],
    ),
    "input-major": (lambda: Logits(models.gpt2()), [ids(2, 9), ids(3, 40)], [{0: BATCH, 1: LENGTH}]),
    "several": (
        Several,
        [several_inputs(rows) for rows in (6, 11)],
        [{0: BATCH}, {"bias": {0: BATCH}}, {0: BATCH}],
    ),
    "cond": (branching, [signed(1, 1), signed(-1, 1), signed(-1, -1)], None),
    "counting": (counting, [{"x": noise(4, 200, seed=seed)} for seed in (0, 0, 1)], None),
    "views": (viewing, [{"x": noise(4, 200)}], None),
    "double": (lambda: mlp().double(), [{"input": noise(20, 77).double()}], None),
}


def export(folder, model, example, dynamic=None, decomposed=False, name="model.pt2"):
    positional = tuple(value for key, value in example.items() if key != "mask")
    keywords = {key: value for key, value in example.items() if key == "mask"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.export.export(model, positional, keywords, dynamic_shapes=dynamic and tuple(dynamic))
        folder.mkdir(parents=True, exist_ok=True)
        torch.export.save(program.run_decompositions() if decomposed else program, folder / name)
    return folder


def export_case(folder, case, **options):
    build, requests, dynamic = CASES[case]
    return export(folder, made(build), requests[0], dynamic, **options)


def flattened(tree):
    """By the names that the daemon gives the leaves."""
    leaves = _pytree.tree_flatten_with_path(tree)[0]
    if not isinstance(tree, dict):
        return {f"output_{index}": leaf for index, (_, leaf) in enumerate(leaves)}
    return {
        "_".join(str(getattr(key, "key", None) or key.idx) for key in path): leaf for path, leaf in leaves
    }


def expected_of(model, request):
    with torch.no_grad():
        outputs = flattened(model(**request))
    return {
        name: np.asarray(value.detach() if torch.is_tensor(value) else value)
        for name, value in outputs.items()
    }


def request_tensors(request):
    return tensors(**{name: np.asarray(value) for name, value in flattened(request).items()})


def outputs_of(result):
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def answer(daemon, name, request):
    return outputs_of(daemon.infer(name, request_tensors(request)))


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, value in expected.items():
        assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-4, err_msg=name)


def assert_case(daemon, name, case):
    """Each request is answered as a model that has never run would."""
    build, requests, _ = CASES[case]
    for request in requests:
        assert_same(answer(daemon, name, request), expected_of(made(build), request))


def repack(path, change=None, compression=zipfile.ZIP_STORED):
    """Writes the archive again, without its alignment. change(name, document) may edit each JSON entry."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            if change and name.endswith(".json"):
                document = json.loads(content)
                change(name.rsplit("/", 1)[1], document)
                content = json.dumps(document)
            archive.writestr(name, content)


def published(repository):
    """A real model, and a request for it."""
    folder = models.download(repository)
    if "whisper" in repository:
        return transformers.WhisperModel.from_pretrained(folder).encoder.eval(), {
            "input_features": noise(1, 80, 3000)
        }
    model = transformers.AutoModelForImageClassification.from_pretrained(folder).eval()
    return model, {"pixel_values": noise(1, 3, 224, 224)}
