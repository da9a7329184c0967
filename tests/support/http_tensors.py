"""The stock client of the Open Inference Protocol over HTTP, and its tensors."""

import contextlib

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.daemon import PATIENCE


def http_client(address):
    return triton.InferenceServerClient(address, network_timeout=PATIENCE)


def http_tensors(binary=True, /, **inputs):
    made = []
    for name, value in inputs.items():
        array = np.asarray(value)
        if array.dtype.kind == "U":
            array = array.astype(object)
        made.append(triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array, binary)
    return made


def http_outputs(binary_by_name):
    return [triton.InferRequestedOutput(name, binary) for name, binary in binary_by_name.items()]


@contextlib.contextmanager
def http_refused(status, *fragments):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert (caught.value.status(), caught.value.debug_details()) == (str(status), None), caught.value
    for fragment in fragments:
        assert fragment in caught.value.message()
