"""LoRA adapters as peft makes them, and jobs that train them."""

import json
import warnings

import peft
import torch

from tests.support import models

warnings.filterwarnings("ignore", module="peft")


def adapt(model, seed=0, **config):
    """Both factors are random, so that the adapter matters."""
    torch.manual_seed(seed)
    defaults = {"r": 5, "lora_alpha": 3, "target_modules": "all-linear", "init_lora_weights": False}
    return peft.get_peft_model(model, peft.LoraConfig(**defaults | config)).eval()


def save(folder, base, dtype=torch.float32, **config):
    adapt(models.reference(base), **config).to(dtype).save_pretrained(folder)
    return folder


def reference(folder, base):
    model = base if isinstance(base, torch.nn.Module) else models.reference(base)
    return peft.PeftModel.from_pretrained(model, folder).eval()


def lines(samples):
    return "".join(json.dumps(sample) + "\n" for sample in samples).encode()


def begin(daemon, model, data, output="tuned", **settings):
    """`data` is samples, or a file's bytes. Returns the call."""
    daemon.api.UploadTuningData(output=output, data=data if isinstance(data, bytes) else lines(data))
    return daemon.api.Tune(model=model, output=output, timeout=3600, **settings)


def tune(daemon, model, data, **settings):
    """Returns all its progress: the check, each step, and the end."""
    return list(begin(daemon, model, data, **settings))
