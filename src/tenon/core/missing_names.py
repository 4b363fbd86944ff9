"""Error messages that say what to use in place of the PyTorch names that Tenon lacks."""

import sys

_DELETE = "Delete the line"
# Each key lists, separated by spaces, the names that share a remedy.
_REMEDIES = {
    "FloatTensor DoubleTensor HalfTensor LongTensor IntTensor ByteTensor BoolTensor": (
        "Use tenon.tensor(values, dtype) or tenon.zeros(size, dtype=dtype)"
    ),
    "accelerator": "Use tenon.cuda.is_available()",
    "amp cuda.amp": "Use tenon.autocast(tenon.bfloat16), which needs no GradScaler",
    "backends": f"{_DELETE}, or see tenon.set_flags",
    "use_deterministic_algorithms": _DELETE,
    "hub": "Use tenon.vision.pretrained",
    "jit fx": "Use tenon.compile to run faster, and tenon.export to save",
    "profiler": "Use tenon.profile",
    "random cuda.manual_seed cuda.manual_seed_all": "Use tenon.manual_seed, for every device",
    "cuda.device_count cuda.set_device": "Tenon uses one GPU. Choose it with CUDA_VISIBLE_DEVICES",
    "cuda.empty_cache": "Use tenon.empty_cache",
    "distributed.init_process_group distributed.destroy_process_group": (
        f"{_DELETE}, and start the script with mpirun"
    ),
    "distributed.get_rank distributed.get_world_size": "Use rank() and size()",
    "nn.DataParallel nn.parallel": "Use tenon.distributed.DataParallel, under mpirun",
    "utils.data.DistributedSampler utils.data.distributed": (
        "Use tenon.distributed.DistributedSampler"
    ),
}


def missing_name_error(module: str, name: str) -> AttributeError:
    """Build the error for a public module's `__getattr__`, with a remedy if one is known."""
    message = f"module '{module}' has no attribute '{name}'"
    path = f"{module}.{name}".removeprefix("tenon.")
    for names, remedy in _REMEDIES.items():
        if path in names.split():
            return AttributeError(f"{message}. {remedy}.")
    return AttributeError(message)


def add_missing_name_hints(module: str) -> None:
    """Give the calling module, named `module`, a `__getattr__` that raises `missing_name_error`.

    If the module defined `__getattr__` itself, a type checker would accept any name in it.
    """

    def raise_missing(name: str) -> None:
        raise missing_name_error(module, name)

    vars(sys.modules[module])["__getattr__"] = raise_missing
