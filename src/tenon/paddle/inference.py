"""The interface of `paddle.inference`: a `Config`, and a predictor whose tensors are handles."""

from __future__ import annotations

import copy
import dataclasses
import enum
import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tenon.core.arrays import Array
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError, DeviceError, ShapeError
from tenon.core.tensor import Tensor
from tenon.importers.formats import FileFormat
from tenon.importers.model import ModelInterface
from tenon.inference.engine import PredictorOptions
from tenon.inference.imported import open_imported

# Switches for Paddle's passes, executors, caches and logs, which change no result.
_IGNORED_SWITCHES = """
    collect_shape_range_info delete_pass disable_glog_info disable_gpu disable_mkldnn_fc_passes
    disable_onednn_fc_passes disable_onnxruntime enable_custom_passes enable_low_precision_io
    enable_memory_optim enable_mkldnn_bfloat16 enable_mkldnn_int8 enable_new_executor enable_new_ir
    enable_onednn_bfloat16 enable_onednn_int8 enable_onnxruntime enable_ort_optimization
    enable_profile enable_save_optim_model enable_cinn exp_disable_mixed_precision_ops
    set_bfloat16_op set_mkldnn_cache_capacity set_mkldnn_op set_onednn_cache_capacity set_onednn_op
    set_optim_cache_dir set_optimization_level switch_ir_debug switch_ir_optim
    switch_specify_input_names switch_use_feed_fetch_ops use_optimized_model
"""
_DEVICE_SWITCHES = """
    enable_use_gpu enable_tensorrt_engine enable_tuned_tensorrt_dynamic_shape enable_cudnn
    enable_xpu enable_npu enable_mlu enable_ipu enable_custom_device
"""
_FALSE_QUERIES = "use_gpu use_xpu tensorrt_engine_enabled onnxruntime_enabled model_from_memory"


class PrecisionType(enum.Enum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


class _PassBuilder:
    """Paddle's list of passes, none of which Tenon has."""

    append_pass = delete_pass = insert_pass = set_passes = turn_on_debug = staticmethod(_ignore)

    def all_passes(self) -> list[str]:
        return []


class Config:
    """Paddle's `inference.Config`. It takes a model's folder, or its program and its weights.

    oneDNN is on and all cores are used, unless `tenon.flags` or a switch says otherwise. Switches
    for Paddle's passes, caches and logs do nothing, and those for other devices raise an error.
    """

    Precision = PrecisionType

    def __init__(
        self,
        model: str | os.PathLike[str] | Config = "",
        params_file: str | os.PathLike[str] = "",
    ) -> None:
        self._threads: int | None = None
        self._use_onednn: bool | None = None
        if isinstance(model, Config):
            vars(self).update(vars(model))
        else:
            self.set_model(model, params_file)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise DeviceError(
                f"Config.{name}: Tenon runs Paddle models only on the CPU. Turn off the program's "
                "option for this device."
            )

        if name in _IGNORED_SWITCHES.split():
            return _ignore
        if name in _FALSE_QUERIES.split():
            return lambda: False
        if name in _DEVICE_SWITCHES.split():
            return refuse
        raise AttributeError(f"Tenon's Config has no {name!r}. Remove the call, or use Paddle.")

    def set_model(
        self, model: str | os.PathLike[str], params_file: str | os.PathLike[str] = ""
    ) -> None:
        """Choose a folder, a program and its weights, or a folder and the prefix of its files."""
        self._program, self._weights = os.fsdecode(model), os.fsdecode(params_file)
        if self._weights and os.path.isdir(self._program):
            self._program, self._weights = os.path.join(self._program, self._weights), ""

    def set_prog_file(self, path: str | os.PathLike[str]) -> None:
        self._program = os.fsdecode(path)

    def set_params_file(self, path: str | os.PathLike[str]) -> None:
        self._weights = os.fsdecode(path)

    def prog_file(self) -> str:
        return self._program

    def params_file(self) -> str:
        return self._weights

    def enable_onednn(self) -> None:
        self._use_onednn = True

    def disable_onednn(self) -> None:
        self._use_onednn = False

    def onednn_enabled(self) -> bool:
        return self._options().use_onednn

    enable_mkldnn = enable_onednn
    disable_mkldnn = disable_onednn
    mkldnn_enabled = onednn_enabled

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        # Programs ask for 10 threads on any machine, and more threads than cores only slow a run.
        self._threads = min(max(count, 1), len(os.sched_getaffinity(0)))

    def cpu_math_library_num_threads(self) -> int:
        return self._options().threads

    def pass_builder(self) -> _PassBuilder:
        return _PassBuilder()

    def summary(self) -> str:
        threads, use_onednn = self._options()[:2]
        return f"Tenon runs {self._program} with threads={threads}, use_onednn={use_onednn}."

    def _options(self) -> PredictorOptions:
        return PredictorOptions.from_flags(self._threads, self._use_onednn)


class TensorHandle:
    """An input or an output of a predictor."""

    def __init__(self, name: str, declared_shape: Sequence[int | str] | None) -> None:
        self._name = name
        self._shape = [size if isinstance(size, int) else -1 for size in declared_shape or ()]
        self._tensor: Tensor | None = None

    def _read(self) -> Tensor:
        if self._tensor is None:
            raise ArgumentError(
                f"{self._name!r} has no value. Give every input with copy_from_cpu(), and then "
                "call run()."
            )
        return self._tensor

    def _write(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._shape = list(tensor.shape)

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._shape)

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce a shape. As in Paddle, the array that is copied in decides the real one."""
        self._shape = list(shape)

    def copy_from_cpu(self, array: Array) -> None:
        self._write(asarray(np.array(array, order="C")))

    share_external_data = copy_from_cpu

    def copy_to_cpu(self) -> Array:
        return self._read().numpy().copy()


def _without_fixed_sizes(model: ModelInterface) -> ModelInterface:
    inputs = {name: dataclasses.replace(info, shape=None) for name, info in model.inputs.items()}
    return dataclasses.replace(model, inputs=inputs)


class Predictor:
    """Paddle's `inference.Predictor`. Give each thread a `clone()`."""

    def __init__(self, config: Config) -> None:
        if not config.prog_file():
            raise ArgumentError("create_predictor: the Config names no model. Call set_model().")
        self._engines = open_imported(
            config.prog_file(), FileFormat.PADDLE_PROGRAM, config._options(), config.params_file()
        )
        self._make_handles()

    def _make_handles(self) -> None:
        self._inputs, self._outputs = (
            {name: TensorHandle(name, info.shape) for name, info in values.items()}
            for values in (self._engines.interface.inputs, self._engines.interface.outputs)
        )

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def get_input_handle(self, name: str) -> TensorHandle:
        return _find_handle("input", name, self._inputs)

    def get_output_handle(self, name: str) -> TensorHandle:
        return _find_handle("output", name, self._outputs)

    get_input_tensor = get_input_handle
    get_output_tensor = get_output_handle

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Run on the handles' values. Given a list of inputs instead, return a list of tensors."""
        if inputs is not None:
            if len(inputs) != len(self._inputs):
                raise ArgumentError(f"run: got {len(inputs)} inputs. Give {list(self._inputs)}.")
            for handle, value in zip(self._inputs.values(), inputs, strict=True):
                handle.copy_from_cpu(value)
        tensors = [handle._read() for handle in self._inputs.values()]
        try:
            self._engines.interface.check_inputs(tensors)
        except ShapeError:
            # Paddle does not enforce the declared sizes, and programs for OCR rely on that.
            self._engines = self._engines.with_interface(
                _without_fixed_sizes(self._engines.interface)
            )
        outputs = self._engines.run(tensors)
        for handle, tensor in zip(self._outputs.values(), outputs, strict=True):
            handle._write(tensor)
        return True if inputs is None else outputs

    zero_copy_run = run

    def clone(self) -> Predictor:
        """A predictor that shares these weights, and has handles and working memory of its own."""
        clone = copy.copy(self)
        clone._engines = self._engines.clone()
        clone._make_handles()
        return clone

    def try_shrink_memory(self) -> int:
        """Programs call this after every run. Tenon's memory is bounded, so it frees no bytes."""
        return 0

    clear_intermediate_tensor = staticmethod(_ignore)


def _find_handle(role: str, name: str, handles: dict[str, TensorHandle]) -> TensorHandle:
    if name not in handles:
        raise ArgumentError(f"the model has no {role} {name!r}. Use one of {list(handles)}.")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    """Load the model that `config` names, with the interface of Paddle's predictor."""
    return Predictor(config)
