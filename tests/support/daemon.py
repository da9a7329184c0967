"""Runs the real ballastd, and talks to it with stock clients."""

import collections
import contextlib
import json
import queue
import re
import resource
import signal
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.programs import BIN, SANITIZED, environment, run
from tests.support.protos import Service

MIB = 1 << 20
PATIENCE = 120  # Seconds after which waiting for an event counts as a hang.


def with_room_for_sanitizers(memory):
    """They add about 100 MiB to the floor, so a daemon would refuse a tight budget."""
    match = re.fullmatch(r"(\d+)(MiB)?", str(memory))
    size = int(match[1]) * (MIB if match[2] else 1) if match else None
    return size + 104 * MIB if SANITIZED and size and size < 512 * MIB else memory


def eventually(condition):
    """Waits for a state that the daemon shows but does not announce."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)


@contextlib.contextmanager
def refused(code, *fragments):
    """Expects a gRPC status whose message has each fragment."""
    with pytest.raises((grpc.RpcError, InferenceServerException)) as caught:
        yield caught
    error = caught.value
    status, message = (
        (error.code(), error.details())
        if isinstance(error, grpc.RpcError)
        else (error.status(), error.message())
    )
    assert str(status) == f"StatusCode.{code}", message
    for fragment in fragments:
        assert fragment in message


def floor_of(state, *flags):
    """The budget that the daemon names when it refuses one that is too small, in bytes."""
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    refusal = run("ballastd", "--memory", "1", "--state-dir", state, *ports, *flags).stderr
    return int(re.search(r"use --memory (\d+)MiB", refusal)[1]) * MIB


def tensors(**inputs):
    made = []
    for name, value in inputs.items():
        array = np.array([value], dtype=object) if isinstance(value, str | bytes) else np.asarray(value)
        if array.dtype.kind == "U":
            array = np.array(value, dtype=object)
        made.append(triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array)
    return made


def prompt_tensors(prompt):
    return (
        tensors(text_input=prompt) if isinstance(prompt, str | bytes) else tensors(input_ids=[list(prompt)])
    )


def text_of(result):
    return result.as_numpy("text_output")[0].decode()


def ids_of(result):
    return result.as_numpy("output_ids")[0].tolist()


def parameter_of(result, name):
    value = result.get_response().parameters[name]
    return getattr(value, value.WhichOneof("parameter_choice"))


def state_name(message):
    """The last word of its `state` enum."""
    return (
        message.DESCRIPTOR.fields_by_name["state"]
        .enum_type.values_by_number[message.state]
        .name.split("_")[-1]
    )


class Stream:
    """One ModelStreamInfer call, on a connection of its own."""

    def __init__(self, address):
        self.events = queue.Queue()
        self.client = triton.InferenceServerClient(address)
        self.client.start_stream(lambda result, error: self.events.put(error or result))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_stream(cancel_requests=True)
        self.client.close()

    def send(self, model, inputs, request_id="", **parameters):
        self.client.async_stream_infer(model, inputs, request_id=request_id, parameters=parameters)

    def next(self):
        return self.events.get(timeout=PATIENCE)

    def until_final(self):
        replies = [self.next()]
        while not parameter_of(replies[-1], "triton_final_response"):
            replies.append(self.next())
        return replies


class Daemon:
    def __init__(
        self,
        *flags,
        state,
        memory="512MiB",
        env=None,
        program="ballastd",
        key=None,
        certificate=None,
        wrapper=(),
    ):
        """`key` and `certificate` are what its own calls use."""
        self.key, self.certificate = key, certificate
        command = [BIN / program, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--state-dir", state]
        command += ["--load-from", "/"] if "--load-from" not in flags else []
        command += ["--memory", with_room_for_sanitizers(memory)] if memory else []
        self.process = subprocess.Popen(
            list(map(str, [*wrapper, *command, *flags])),
            stderr=subprocess.PIPE,
            text=True,
            env=environment(**env or {}),
        )
        self.lines = []
        self.logged = threading.Condition()
        self.reader = threading.Thread(target=self._read_log, daemon=True)
        self.reader.start()
        self.address, self.http = self.await_log(r"gRPC on (\S+) and HTTP on (\S+),").groups()
        self.await_log(r'[ "]ready\b')
        self.triton = triton.InferenceServerClient(self.address)
        self.channel = self.connect()
        self.api = Service(self.channel, "ballast.v1.Ballast", key)
        self.budget = self.api.GetMemory().devices[0].budget_bytes

    @property
    def log(self):
        return "".join(self.lines)

    def _read_log(self):
        for line in self.process.stderr:
            with self.logged:
                self.lines.append(line)
                self.logged.notify_all()
        with self.logged:
            self.lines.append("\0")
            self.logged.notify_all()

    def await_log(self, pattern):
        with self.logged:
            self.logged.wait_for(lambda: re.search(pattern, self.log) or self.log.endswith("\0"), PATIENCE)
            match = re.search(pattern, self.log)
        assert match, self.log
        return match

    def connect(self, **options):
        options = {
            "max_receive_message_length": -1,
            "use_local_subchannel_pool": 1,
            "enable_http_proxy": 0,
        } | options
        options = [(f"grpc.{key}", value) for key, value in options.items()]
        if self.certificate:
            return grpc.secure_channel(
                self.address, grpc.ssl_channel_credentials(self.certificate.read_bytes()), options
            )
        return grpc.insecure_channel(self.address, options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Stops it, and checks what must hold after any test."""
        running = self.process.poll() is None
        peak = self.status("VmHWM") if running else 0
        self.triton.close()
        self.channel.close()
        self.process.terminate()
        try:
            code = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        self.reader.join()
        assert code == 0 or (code == -9 and not running), self.log
        assert peak <= self.budget or SANITIZED
        assert "more than was reserved" not in self.log
        assert not re.search(r'Z error:|"level":"error"', self.log), self.log

    def status(self, field):
        """A size from the kernel, in bytes."""
        return (
            int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])
            * 1024
        )

    def get(self, path, headers=None):
        headers = (
            ({"Authorization": f"Bearer {self.key}"} if self.key else {}) if headers is None else headers
        )
        handlers = [urllib.request.ProxyHandler({})]
        if self.certificate:
            handlers.append(
                urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.certificate))
            )
        request = urllib.request.Request(
            f"http{'s' if self.certificate else ''}://{self.http}{path}", headers=headers
        )
        try:
            with urllib.request.build_opener(*handlers).open(request) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def families(self):
        return list(text_string_to_metric_families(self.get("/metrics")[1]))

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        samples = [sample for family in self.families() for sample in family.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def used(self, purpose):
        return self.metric("ballast_memory_used_bytes", device="cpu", purpose=purpose)

    def state_of(self, name):
        (model,) = [model for model in self.api.ListModels().models if model.name == name]
        return state_name(model)

    def cli(self, *arguments, **options):
        return run("ballast", *arguments, env={"BALLAST_SERVER": self.address}, **options)

    def load(self, name, folder=None, **options):
        self.triton.load_model(name, config=json.dumps(options | ({"path": str(folder)} if folder else {})))

    def infer(self, model, inputs, outputs=(), sequence=None, **parameters):
        outputs = [triton.InferRequestedOutput(name) for name in outputs]
        return self.triton.infer(
            model,
            inputs,
            outputs=outputs or None,
            parameters=parameters,
            client_timeout=600,
            **sequence or {},
        )

    def generate(self, model, prompt, **parameters):
        return self.infer(model, prompt_tensors(prompt), **parameters)

    def logits(self, model, prompt):
        return self.infer(model, prompt_tensors(prompt), ["logits"]).as_numpy("logits")[0]

    def embed(self, model, output="embedding", **inputs):
        return self.infer(model, tensors(**inputs), [output]).as_numpy(output)

    @contextlib.contextmanager
    def full_disk(self, past=0):
        """Meanwhile no file of its can grow past that size."""
        before = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (past, resource.RLIM_INFINITY))
        try:
            yield
        finally:
            if self.process.poll() is None:
                resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, before)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def paused(self):
        """What is sent meanwhile arrives together."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def reading(self, call):
        """Reads a generation meanwhile, and then cancels it. It must not have failed."""

        def read():
            with contextlib.suppress(grpc.RpcError):
                collections.deque(call, 0)

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield
        finally:
            call.cancel()
            reader.join()
        assert call.code() == grpc.StatusCode.CANCELLED

    def hold(self, model="endless", max_tokens=100_000, **fields):
        """Starts a generation that goes on until it is cancelled."""
        call = self.api.Generate(
            model=model, tokens={"ids": [5]}, ignore_eos=True, max_tokens=max_tokens, **fields
        )
        next(call)
        return call
