"""What Ballast's speed is set beside: the bus, transformers, and accelerate's offloading."""

import contextlib
import gc
import time

import torch
import transformers

from tests.gpu.engine import MIB


def copy_rate(device):
    """Bytes a second from pinned memory to the device; on the CPU, of a plain copy."""
    source = torch.ones(512 * MIB, dtype=torch.uint8, pin_memory=device != "cpu")
    target = torch.empty_like(source, device=device)
    rates = []
    for _ in range(8):
        start = time.perf_counter()
        target.copy_(source)
        rates.append(source.numel() / (time.perf_counter() - start))
    del target
    torch.cuda.empty_cache()
    return max(rates)


def read_rate(device):
    """Bytes a second at which the device reads its own memory: that of a copy, which reads and writes."""
    source = torch.ones(256 * MIB, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    rates = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(16):
            target.copy_(source)
        target[0].item()
        rates.append(2 * 16 * source.numel() / (time.perf_counter() - start))
    del source, target
    torch.cuda.empty_cache()
    return max(rates)


class Transformers:
    def __init__(self, model, device):
        self.model, self.device = model.eval(), device

    def logits(self, prompt):
        with torch.no_grad():
            return self.model(torch.tensor([prompt], device=self.device)).logits[0, -1].float().cpu().numpy()

    def token_times(self, prompts, tokens):
        """When it starts, and when each greedy token reaches the host."""
        ids, cache, times = torch.tensor(prompts, device=self.device), None, [time.perf_counter()]
        for _ in range(tokens):
            with torch.no_grad():
                result = self.model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = result.logits.argmax(-1), result.past_key_values
            ids.tolist()
            times.append(time.perf_counter())
        return times

    def decode_rate(self, prompt, tokens):
        return self.batch_rate([prompt], tokens)

    def batch_rate(self, prompts, tokens):
        times = self.token_times(prompts, tokens)
        return len(prompts) * (tokens - 1) / (times[-1] - times[1])

    def prefill_rate(self, prompt):
        start, first_token = self.token_times([prompt], 1)
        return len(prompt) / (first_token - start)


@contextlib.contextmanager
def opened(folder, device, weight_bytes=None):
    """Resident, or with no more than `weight_bytes` on the device and the rest offloaded."""
    kind = transformers.AutoModelForCausalLM
    if weight_bytes is None:
        peer = Transformers(kind.from_pretrained(folder).to(device), device)
    else:
        limits = (
            {"cpu": weight_bytes}
            if device == "cpu"
            else {torch.device(device).index: weight_bytes, "cpu": "1000GiB"}
        )
        peer = Transformers(
            kind.from_pretrained(
                folder, device_map="auto", max_memory=limits, offload_folder=folder / "offload"
            ),
            device,
        )
        places = set(peer.model.hf_device_map.values())
        assert device == "cpu" or len(places) > 1, f"accelerate has put the whole model on {places}"
    try:
        yield peer
    finally:
        peer.model = None
        gc.collect()
        torch.cuda.empty_cache()
