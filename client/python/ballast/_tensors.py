"""NumPy's arrays as the API's tensors, and back."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ballast.v1.ballast_pb2 import Tensor

_DTYPES = {
    "BOOL": "bool",
    "UINT8": "uint8",
    "UINT16": "uint16",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
}
# The package ml_dtypes gives NumPy the last.
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()} | {"bfloat16": "BF16"}


def to_tensor(name: str, value: ArrayLike) -> Tensor:
    array = np.asarray(value)
    if array.dtype.name not in _DATATYPES:
        raise TypeError(f"input {name!r} is of {array.dtype}; convert it to one of {', '.join(_DATATYPES)}")
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return Tensor(name=name, datatype=_DATATYPES[array.dtype.name], shape=array.shape, data=data)


def to_array(tensor: Tensor) -> NDArray[Any]:
    """A copy that can be written to. bf16, which NumPy lacks, becomes f32."""
    shape = tuple(tensor.shape)
    if tensor.datatype == "BF16":
        return (np.frombuffer(tensor.data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    dtype = np.dtype(_DTYPES[tensor.datatype])
    return np.frombuffer(tensor.data, dtype.newbyteorder("<")).astype(dtype).reshape(shape)
