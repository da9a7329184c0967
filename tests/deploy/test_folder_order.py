"""The check of the folders' order finds each way of reaching a later folder."""

import shutil

import pytest

from scripts.layers import TOPS, faults_of
from tests.support.programs import ROOT


@pytest.mark.parametrize(
    ("path", "text", "complaint"),
    [
        ("core/state/planted.h", '#include "core/nn/ops.h"', "may not include core/nn/ops.h"),
        ("core/tasks/planted.h", '#include "core/tasks/generate/sampler.h"', "may not include"),
        ("core/engine/planted.h", '#include "core/torch/views.h"', "may not include"),
        ("core/cpu/planted.h", "#include <ATen/core/Tensor.h>", "may not include"),
        ("server/planted.h", '#include "core/torch/views.h"', "may not include"),
        ("server/grpc/planted.h", '#include "server/http/http_server.h"', "may not include"),
        ("core/nn/planted.h", "class Model;", "declares Model"),
        ("core/nn/planted.h", "namespace at {\nclass Tensor;\n}", "declares Tensor"),
        ("core/families/planted.cc", "int Network::Planted() {}", "defines a method of Network"),
        ("core/unlisted/planted.h", "", "not in core/CMakeLists.txt"),
    ],
)
def test_a_planted_inversion_is_found(tmp_path, path, text, complaint):
    for top in TOPS:
        shutil.copytree(ROOT / top, tmp_path / top)
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text(text + "\n")
    (fault,) = faults_of(tmp_path)
    assert fault.startswith(path)
    assert complaint in fault
