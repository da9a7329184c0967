"""A method for each call of ballast.v1."""

import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike, NDArray

from ballast._connection import Connection
from ballast._tensors import to_array, to_tensor
from ballast.v1 import ballast_pb2 as v1

Fields = ParamSpec("Fields")
Request = TypeVar("Request", bound=Message)
Result = TypeVar("Result")


def _build(kind: Any, in_order: Sequence[Any], named: dict[str, Any]) -> Any:
    fields = kind.DESCRIPTOR.fields
    if len(in_order) > len(fields):
        raise TypeError(f"{kind.__name__} has {len(fields)} fields, but {len(in_order)} were given")
    values = dict(**{field.name: value for field, value in zip(fields, in_order, strict=False)}, **named)
    for field in fields:
        # protobuf would take a text for the list of its characters.
        if isinstance(values.get(field.name), str) and field.default_value == []:
            values[field.name] = [values[field.name]]
    return kind(**values)


def _takes(
    kind: Callable[Fields, Request],
) -> Callable[[Callable[["Client", Request], Result]], Callable[Concatenate["Client", Fields], Result]]:
    """Makes a method take its request's fields as arguments, with the types that protoc gives them."""

    def decorate(
        method: Callable[["Client", Request], Result],
    ) -> Callable[Concatenate["Client", Fields], Result]:
        def call(self: "Client", /, *in_order: Fields.args, **named: Fields.kwargs) -> Result:
            return method(self, _build(kind, in_order, named))

        functools.update_wrapper(call, method)
        return call

    return decorate


class Client(Connection):
    """Calls a daemon. A method's arguments are the fields of its request, by name or in their order.

    A call that fails raises `Error`. Closing a stream, or dropping it, cancels its call.
    """

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_takes(v1.GenerateRequest)
    def stream(self, request: v1.GenerateRequest) -> Generator[v1.GenerateResponse, None, None]:
        """A reply for each new token. The last has a finish_reason."""
        return self._stream("Generate", request, v1.GenerateResponse)

    @_takes(v1.GenerateRequest)
    def generate(self, request: v1.GenerateRequest) -> v1.GenerateResponse:
        """The replies of `stream`, joined into one."""
        whole = v1.GenerateResponse()
        text, reasoning = [], []
        for piece in self._stream("Generate", request, v1.GenerateResponse):
            text.append(piece.text)
            reasoning.append(piece.reasoning)
            whole.MergeFrom(piece)
        whole.reasoning = "".join(reasoning)
        if whole.HasField("text"):
            whole.text = "".join(text)
        return whole

    @_takes(v1.EmbedRequest)
    def embed(self, request: v1.EmbedRequest) -> NDArray[np.float32]:
        """A row for each text."""
        reply = self._call("Embed", request, v1.EmbedResponse)
        return np.array([np.array(row.values, np.float32) for row in reply.embeddings], np.float32)

    def infer(
        self, model: str, inputs: Mapping[str, ArrayLike], outputs: Sequence[str] = ()
    ) -> dict[str, NDArray[Any]]:
        """Runs an exported program. With no `outputs` it returns them all."""
        tensors = [to_tensor(name, value) for name, value in inputs.items()]
        reply = self._call("Infer", _build(v1.InferRequest, [model, tensors, outputs], {}), v1.InferResponse)
        return {tensor.name: to_array(tensor) for tensor in reply.outputs}

    @_takes(v1.TuneRequest)
    def tune(self, request: v1.TuneRequest) -> Generator[v1.TuneProgress, None, None]:
        """Trains on what `upload_tuning_data` has sent, for as long as the stream is read."""
        return self._stream("Tune", request, v1.TuneProgress)

    @_takes(v1.WatchMemoryRequest)
    def watch_memory(self, request: v1.WatchMemoryRequest) -> Generator[v1.GetMemoryResponse, None, None]:
        return self._stream("WatchMemory", request, v1.GetMemoryResponse)

    @_takes(v1.RerankRequest)
    def rerank(self, request: v1.RerankRequest) -> v1.RerankResponse:
        return self._call("Rerank", request, v1.RerankResponse)

    @_takes(v1.ClassifyRequest)
    def classify(self, request: v1.ClassifyRequest) -> v1.ClassifyResponse:
        return self._call("Classify", request, v1.ClassifyResponse)

    @_takes(v1.ClassifyTokensRequest)
    def classify_tokens(self, request: v1.ClassifyTokensRequest) -> v1.ClassifyTokensResponse:
        return self._call("ClassifyTokens", request, v1.ClassifyTokensResponse)

    @_takes(v1.AnswerRequest)
    def answer(self, request: v1.AnswerRequest) -> v1.AnswerResponse:
        return self._call("Answer", request, v1.AnswerResponse)

    @_takes(v1.ListModelsRequest)
    def list_models(self, request: v1.ListModelsRequest) -> v1.ListModelsResponse:
        return self._call("ListModels", request, v1.ListModelsResponse)

    @_takes(v1.ShowModelRequest)
    def show_model(self, request: v1.ShowModelRequest) -> v1.ShowModelResponse:
        return self._call("ShowModel", request, v1.ShowModelResponse)

    @_takes(v1.LoadModelRequest)
    def load_model(self, request: v1.LoadModelRequest) -> v1.LoadModelResponse:
        return self._call("LoadModel", request, v1.LoadModelResponse)

    @_takes(v1.UnloadModelRequest)
    def unload_model(self, request: v1.UnloadModelRequest) -> v1.UnloadModelResponse:
        return self._call("UnloadModel", request, v1.UnloadModelResponse)

    @_takes(v1.EvictModelRequest)
    def evict_model(self, request: v1.EvictModelRequest) -> v1.EvictModelResponse:
        return self._call("EvictModel", request, v1.EvictModelResponse)

    @_takes(v1.EstimateRequest)
    def estimate(self, request: v1.EstimateRequest) -> v1.EstimateResponse:
        return self._call("Estimate", request, v1.EstimateResponse)

    @_takes(v1.VerifyModelRequest)
    def verify_model(self, request: v1.VerifyModelRequest) -> v1.VerifyModelResponse:
        return self._call("VerifyModel", request, v1.VerifyModelResponse)

    @_takes(v1.UploadTuningDataRequest)
    def upload_tuning_data(self, request: v1.UploadTuningDataRequest) -> v1.UploadTuningDataResponse:
        return self._call("UploadTuningData", request, v1.UploadTuningDataResponse)

    @_takes(v1.ListConversationsRequest)
    def list_conversations(self, request: v1.ListConversationsRequest) -> v1.ListConversationsResponse:
        return self._call("ListConversations", request, v1.ListConversationsResponse)

    @_takes(v1.DeleteConversationRequest)
    def delete_conversation(self, request: v1.DeleteConversationRequest) -> v1.DeleteConversationResponse:
        return self._call("DeleteConversation", request, v1.DeleteConversationResponse)

    @_takes(v1.GetMemoryRequest)
    def get_memory(self, request: v1.GetMemoryRequest) -> v1.GetMemoryResponse:
        return self._call("GetMemory", request, v1.GetMemoryResponse)

    @_takes(v1.ResetCountersRequest)
    def reset_counters(self, request: v1.ResetCountersRequest) -> v1.ResetCountersResponse:
        return self._call("ResetCounters", request, v1.ResetCountersResponse)

    @_takes(v1.TrimRequest)
    def trim(self, request: v1.TrimRequest) -> v1.TrimResponse:
        return self._call("Trim", request, v1.TrimResponse)

    @_takes(v1.SetBudgetRequest)
    def set_budget(self, request: v1.SetBudgetRequest) -> v1.SetBudgetResponse:
        return self._call("SetBudget", request, v1.SetBudgetResponse)

    @_takes(v1.SetGcThresholdRequest)
    def set_gc_threshold(self, request: v1.SetGcThresholdRequest) -> v1.SetGcThresholdResponse:
        return self._call("SetGcThreshold", request, v1.SetGcThresholdResponse)
