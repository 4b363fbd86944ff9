"""Keeps the graphs that were traced from imported models on disk, for later processes.

An entry holds one graph, before and after the passes, as a safetensors file. It holds no copy of a
weight that lies unchanged in the model's own files, but only that weight's offset there.

An entry's name starts with a digest of the model's main file, of the options and of Tenon's build.
The entry lists the digests of the model's other files. Any entry that cannot be used is ignored.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from tenon import _runtime
from tenon.core import cache
from tenon.core.dtypes import as_dtype, get_default_dtype
from tenon.core.errors import ArgumentError, TenonError
from tenon.core.layout import dense_layout
from tenon.core.tensor import Tensor
from tenon.graph.encoding import decode, encode
from tenon.graph.ir import Graph
from tenon.importers.model import IN_MEMORY_NAME, ImportedModel, ModelInterface, ValueInfo
from tenon.inference.engine import Engine, PredictorOptions
from tenon.inference.source_files import MAIN_FILE, SourceFiles
from tenon.io.safetensors import read_metadata, read_tensors, write_tensors

_FOLDER = "models"
_DEFAULT_LIMIT_MIB = 1024
# Only this many of a model's entries are read, the most recently used first.
_MAX_ENTRIES = 32
_VALUE_TABLES = ("inputs", "outputs", "optional_inputs")
# Whatever goes wrong with the cache, the model can still be traced.
_CACHE_ERRORS = (
    *(OSError, TenonError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)


def _limit_bytes() -> int:
    text = os.environ.get("TENON_MODEL_CACHE_MB", "").strip() or str(_DEFAULT_LIMIT_MIB)
    if not text.isdecimal():
        raise ArgumentError(
            f"TENON_MODEL_CACHE_MB is {text!r}. Set it to a whole number of MiB, or to 0 to switch "
            "the cache of converted models off."
        )
    return int(text) << 20


def _encode_interface(model: ModelInterface) -> str:
    document = dict(vars(model))
    for table in _VALUE_TABLES:
        document[table] = {
            name: [info.element_type, info.dtype.name, info.shape, info.is_tensor]
            for name, info in document[table].items()
        }
    return json.dumps(document | {"name": ""})


def _decode_interface(text: str, name: str) -> ModelInterface:
    document = json.loads(text) | {"name": name}
    for table in _VALUE_TABLES:
        document[table] = {
            name: ValueInfo(type_name, as_dtype(dtype), shape if shape is None else (*shape,), flag)
            for name, (type_name, dtype, shape, flag) in document[table].items()
        }
    return ModelInterface(**document)


class CacheEntry:
    """A graph from the cache. Its weights are read only when it becomes an engine."""

    def __init__(self, name: str, content: bytes, files: SourceFiles) -> None:
        self._name = name
        self._content = content
        self._files = files
        self._metadata = read_metadata(io.BytesIO(content))
        self.interface_text = self._metadata["interface"]
        self.variant = self._metadata["variant"]
        self.data_digests: dict[str, str] = json.loads(self._metadata["data_digests"])
        self.signature = decode(self._metadata["signature"], {})
        # Whether it was traced for the shapes that the model declares, and not for some inputs.
        self.is_general = self._metadata["is_general"] == "True"

    def _read_tensors(self) -> dict[str, Tensor]:
        tensors, _ = read_tensors(io.BytesIO(self._content))
        by_file: dict[str, dict[Any, Tensor]] = defaultdict(dict)
        for name, (file, offset, dtype, shape) in json.loads(self._metadata["locations"]).items():
            x = _runtime.allocate(dense_layout(as_dtype(dtype), shape))
            tensors[name] = by_file[file].setdefault((offset, dtype, *shape), x)
        for file, located in by_file.items():
            self._files.fill(file, [(offset, x) for (offset, *_), x in located.items()])
        return tensors

    def read_graphs(self) -> list[Graph]:
        """The graph before the passes, and the graph after them."""
        tensors = self._read_tensors()
        return [decode(self._metadata[key], tensors) for key in ("original", "optimized")]

    def load(self, options: PredictorOptions) -> Engine | None:
        """The engine of this graph, or None if it cannot be loaded."""
        with contextlib.suppress(*_CACHE_ERRORS):
            text, tensors = self._metadata["optimized"], self._read_tensors()
            model = _runtime.Model(
                text,
                tensors,
                options.threads,
                options.use_onednn,
                takes_constants=True,
            )
            cache.mark_used(_FOLDER, self._name)
            return Engine(model, functools.cache(self.read_graphs), options, self.signature)
        return None


class CachedModel:
    """A model file and its cache entries. The file is parsed only if the entries do not suffice.

    `read` parses a path or bytes. `main_file` is the file that `source` leads to, and `settings` is
    whatever else decides the graphs.
    """

    def __init__(
        self,
        source: str | bytes,
        read: Callable[[Any], ImportedModel],
        main_file: str | bytes | None,
        settings: object,
    ) -> None:
        self._source = source if isinstance(source, bytes) else os.path.abspath(source)
        self._read = read
        self._model: ImportedModel | None = None
        self._limit = _limit_bytes()
        self._files = SourceFiles(source if main_file is None else main_file)
        # The start of the entries' names. It is None if this model is not cached.
        self._key: str | None = None
        self._data_files: list[str] = []
        self.entries: list[CacheEntry] = []
        if self._limit and main_file is not None:
            with contextlib.suppress(*_CACHE_ERRORS):
                self._key = self._make_key(main_file, settings)
                entries = list(self._find_entries(self._key))
                if entries:
                    self._files.hold_main_file()
                self.entries = entries
        if self.entries:
            name = source if isinstance(source, str) else IN_MEMORY_NAME
            self.interface = _decode_interface(self.entries[0].interface_text, name)
            self._data_files = list(self.entries[0].data_digests)
        else:
            self._model = self._read_first(source)
            self.interface = self._model.without_graph()

    def _make_key(self, main_file: str | bytes, settings: object) -> str:
        # A Paddle program finds its weights by its own name.
        file_name = os.path.basename(main_file) if isinstance(main_file, str) else ""
        content = self._files.digest(MAIN_FILE)
        dtype = get_default_dtype().name
        return cache.key_digest((content, file_name, settings, dtype, cache.build_identity()))

    def _find_entries(self, key: str) -> Iterator[CacheEntry]:
        for name, content in cache.read_entries(_FOLDER, key, _MAX_ENTRIES):
            with contextlib.suppress(*_CACHE_ERRORS):
                entry = CacheEntry(name, content, self._files)
                if all(self._files.digest(f) == text for f, text in entry.data_digests.items()):
                    yield entry

    def _read_first(self, source: str | bytes) -> ImportedModel:
        start_time = time.time_ns()
        model = self._read(source)
        names = {self._files.name_of(path) for path in model.data_files}
        self._data_files = sorted(names - {MAIN_FILE})
        # The paths in the spans must survive a change of the working directory.
        spans = [s._replace(path=s.path.absolute()) if s.path else s for s in model.data_spans]
        try:
            self._files.check_older_than(self._data_files, start_time)
        except OSError:
            self._key = None
        return dataclasses.replace(model, data_spans=spans)

    @property
    def model(self) -> ImportedModel:
        """The parsed model. If it is not in memory, this reads the files again."""
        model = self._model or dataclasses.replace(self._read_again(), name=self.interface.name)
        self._model = model
        return model

    def _read_again(self) -> ImportedModel:
        names = [MAIN_FILE, *self._data_files]
        with contextlib.suppress(OSError):
            model = self._read(self._source)
            if self._files.find_changed(names) is None:
                return model
        if not self._data_files and isinstance(self._source, str):
            return self._read(self._files.main_content())
        raise self._files.changed_error(self._files.find_changed(names) or MAIN_FILE)

    def store(self, engine: Engine, variant: str, is_general: bool) -> CacheEntry | None:
        """Add an engine's graphs to the cache, if that is possible, and free the parsed model."""
        if self._key is not None:
            with contextlib.suppress(*_CACHE_ERRORS):
                return self._store(engine, variant, is_general)
        return None

    def _store(self, engine: Engine, variant: str, is_general: bool) -> CacheEntry | None:
        assert engine.signature
        tensors: dict[str, Tensor] = {}
        original, optimized = engine.graphs()
        graphs = {"original": encode(original, tensors), "optimized": encode(optimized, tensors)}
        locations = {
            name: [*location, tensors[name].dtype.name, tensors[name].shape]
            for name, location in self._files.locate(tensors, self.model.data_spans).items()
        }
        own_tensors = {name: x for name, x in tensors.items() if name not in locations}
        if sum(x.nbytes for x in own_tensors.values()) > self._limit:
            return None
        identity = {
            "variant": variant,
            "signature": encode(engine.signature, {}),
            "is_general": str(is_general),
            "data_digests": json.dumps({f: self._files.digest(f) for f in self._data_files}),
        }
        metadata = {
            "interface": _encode_interface(self.interface),
            "locations": json.dumps(locations),
        }
        content = io.BytesIO()
        write_tensors(content, own_tensors, identity | metadata | graphs)
        self._files.check_unchanged()
        name = f"{self._key}-{cache.key_digest(identity)}"
        # An entry that cannot be written still serves this process.
        with contextlib.suppress(OSError):
            cache.write_entry(_FOLDER, name, content.getvalue(), self._limit)
        self._files.hold_main_file()
        self._model = None
        return CacheEntry(name, content.getvalue(), self._files)
