"""Finds and writes Tenon's checkpoints and models under DeePMD-kit's file names.

DP-GEN copies a fixed list of files between folders. So one file of each checkpoint holds the whole
training state, and the others on that list only have to exist.
"""

from __future__ import annotations

import contextlib
import glob
import io
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tenon.core.errors import ModelFileError
from tenon.core.files import replace_atomically
from tenon.importers.formats import FileFormat, detect_format
from tenon.md.config import PotentialConfig
from tenon.md.potential import Potential
from tenon.md.training.checkpoint import TrainingCheckpoint


@dataclass(frozen=True)
class Backend:
    """The file names of one of DeePMD-kit's backends."""

    model_suffix: str
    state_suffix: str
    # DP-GEN takes the last of these files as the sign of a complete checkpoint.
    marker_suffixes: tuple[str, ...]
    # The text of the file `checkpoint`, which names the latest checkpoint.
    pointer_format: str

    @property
    def checkpoint_suffixes(self) -> tuple[str, ...]:
        return self.state_suffix, *self.marker_suffixes


TENSORFLOW = Backend(
    ".pb", ".data-00000-of-00001", (".meta", ".index"), 'model_checkpoint_path: "{}"\n'
)
PYTORCH = Backend(".pth", ".pt", (), "{}.pt")
_POINTER_NAME = "checkpoint"
_MAX_POINTER_BYTES = 4096


def save_checkpoint(state: TrainingCheckpoint, prefix: Path, backend: Backend, keep: int) -> None:
    """Writes `PREFIX-STEP` and `PREFIX`, and deletes all but the last `keep` numbered ones."""
    content = io.BytesIO()
    state.save(content)
    numbered = [f"{prefix}-{state.step}"] if state.step else []
    for name in (*numbered, str(prefix)):
        _write(Path(name + backend.state_suffix), content.getvalue())
        for suffix in backend.marker_suffixes:
            note = f"This is a checkpoint of Tenon's. The {backend.state_suffix} file holds it.\n"
            _write(Path(name + suffix), note.encode())
    _write(prefix.with_name(_POINTER_NAME), backend.pointer_format.format(prefix.name).encode())
    pattern = re.compile(rf"{re.escape(prefix.name)}-([0-9]+){re.escape(backend.state_suffix)}")
    paths = prefix.parent.glob(f"{glob.escape(prefix.name)}-*")
    steps = [int(match[1]) for path in paths if (match := pattern.fullmatch(path.name))]
    for step in sorted(step for step in steps if step <= state.step)[:-keep]:
        for suffix in backend.checkpoint_suffixes:
            Path(f"{prefix}-{step}{suffix}").unlink(missing_ok=True)


def _write(path: Path, content: bytes) -> None:
    # DeePMD-kit and DP-GEN leave links to earlier checkpoints, and those must stay as they are.
    if path.is_symlink():
        path.unlink()
    with replace_atomically(path) as file:
        file.write(content)


def _state_file(path: Path, backend: Backend) -> Path | None:
    """Returns the file that holds the state, given a checkpoint's folder, prefix or any file."""
    if path.is_dir():
        name = "model.ckpt"
        with contextlib.suppress(OSError), (path / _POINTER_NAME).open("rb") as file:
            line = file.readline(_MAX_POINTER_BYTES).decode(errors="replace")
            name = line.removeprefix("model_checkpoint_path:").strip().strip('"') or name
        path /= name
    if path.suffix in TENSORFLOW.marker_suffixes:
        path = path.with_suffix("")
    suffixes = "", backend.state_suffix, TENSORFLOW.state_suffix, PYTORCH.state_suffix
    candidates = (Path(f"{path}{suffix}") for suffix in suffixes)
    return next(filter(Path.is_file, candidates), None)


def load_checkpoint(path: Path, backend: Backend = TENSORFLOW) -> TrainingCheckpoint:
    """Reads a checkpoint of `tenon md train` or `tenon dp train`."""
    file = _state_file(path, backend)
    if file is None:
        raise ModelFileError(
            f"{path}: there is no checkpoint here. Give the folder of a training run, or a "
            "checkpoint's name, such as model.ckpt."
        )
    file_format = detect_format(file)
    if file_format is FileFormat.TENON_POTENTIAL:
        raise ModelFileError(
            f"{file}: this is a frozen model, not a checkpoint. Run it as it is, or train from it "
            "with --init-frz-model."
        )
    if file_format is FileFormat.TORCH_ZIP:
        raise ModelFileError(
            f"{file}: DeePMD-kit wrote this checkpoint, and Tenon reads its model but not the "
            "state of its run. Start from it with --init-model or --finetune, or run "
            "`tenon convert`."
        )
    if file.suffix == TENSORFLOW.state_suffix and file_format is FileFormat.UNKNOWN:
        raise ModelFileError(
            f"{file}: DeePMD-kit wrote this TensorFlow checkpoint, which Tenon does not read. Run "
            "DeePMD-kit's own `dp freeze` on it, and use that model, as with --init-frz-model."
        )
    return TrainingCheckpoint.load(file)


def is_checkpoint(path: Path) -> bool:
    """Returns whether `path` names a checkpoint, and not a frozen model."""
    if path.is_file() and path.suffix not in TENSORFLOW.checkpoint_suffixes:
        return detect_format(path) is FileFormat.SAFETENSORS
    return _state_file(path, TENSORFLOW) is not None


def find_pytorch_checkpoint(path: Path, backend: Backend) -> Path | None:
    """Returns the checkpoint's file if DeePMD-kit's PyTorch backend wrote it, or else None."""
    file = _state_file(path, backend)
    return file if file and detect_format(file) is FileFormat.TORCH_ZIP else None


def load_potential(path: Path, backend: Backend = TENSORFLOW) -> Potential:
    """Reads the model of a checkpoint, or a frozen model in any format."""
    if not is_checkpoint(path):
        return Potential.load(path)
    if file := find_pytorch_checkpoint(path, backend):
        return Potential.load(file)
    return Potential(load_checkpoint(path, backend).model)


def load_model(path: Path, backend: Backend = TENSORFLOW) -> PotentialConfig:
    return load_potential(path, backend).config


def save_in_tenon_format(potential: Potential, path: Path) -> None:
    """Writes a `.tenon` file under any name, whatever format its suffix suggests."""
    with replace_atomically(path) as target, tempfile.TemporaryDirectory() as folder:
        potential.save(Path(folder, "model.tenon"))
        with Path(folder, "model.tenon").open("rb") as source:
            shutil.copyfileobj(source, target)
