"""Records the Python state that a function reads or writes while it is traced.

A profile hook sees each Python function as it starts. The function's access paths are then resolved
against its arguments, closure and globals, and every link becomes a guard. That happens before the
function can change anything, so a guard that fails at the end of the trace shows a side effect.

Objects that were there before the trace are in one of two states:

- A *reached* object is on an access path. Only the links that paths take from it are guarded.
- An *escaped* object went where paths cannot follow it. A container or an array is then guarded in
  full, and its elements escape. Any other object is guarded on each attribute whose name the traced
  code uses on a value of unknown origin.

Objects that the trace itself creates are in neither, and need no guard. Tenon's own code is not
analysed: every attribute of a module is guarded, and other objects call `Tracer.watch`.
"""

from __future__ import annotations

import array
import collections
import contextlib
import contextvars
import gc
import io
import os
import sys
import time
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from tenon.core.dtypes import DType
from tenon.core.errors import TraceError
from tenon.core.shapes import Size
from tenon.core.symbols import SymInt, SymNumber, data_symbols
from tenon.core.tensor import Tensor
from tenon.core.tracing import current, find_user_line
from tenon.graph.tracing.bytecode import Accessor, AccessPath, find_accesses
from tenon.graph.tracing.code_origin import (
    CodeOrigin,
    classify_file,
    classify_function,
    is_analysed,
    is_user_module,
    runs_for_user,
)
from tenon.graph.tracing.garbage_collection import suspend_during_collections
from tenon.graph.tracing.guards import StateGuards
from tenon.graph.tracing.introspection import (
    IMMUTABLE_TYPE_FLAG,
    MISSING,
    address_range,
    class_attribute,
    has_custom_lookup,
    instance_dict,
    is_file_read,
    is_instance,
    is_module,
    list_attributes,
    random_state_probe,
    read_buffer,
    read_cell,
    read_slot,
    unwrap,
)

# Beyond these limits, checking the guards at every call would cost more than a graph saves.
MAX_GUARDED_VALUES = 200_000
MAX_GUARDED_BYTES = 64 << 20

_IMMUTABLE = (int, float, complex, str, bytes, range, types.NoneType, DType)
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_BUFFERS = (np.ndarray, bytearray, array.array, memoryview)
_CLOCKS = frozenset(
    getattr(time, name + suffix)
    for name in ("time", "monotonic", "perf_counter", "process_time", "thread_time")
    for suffix in ("", "_ns")
) | {time.localtime, time.gmtime, time.strftime}
_DATE_METHODS = ("datetime.now", "datetime.utcnow", "datetime.today", "date.today")
_REFLECTION = (getattr, hasattr, setattr, delattr, vars)


def _describe(path: AccessPath, length: int) -> str:
    """The source text of the first `length` links of a path."""
    formats = {"attribute": ".{}", "item": "[{!r}]", "elements": "[...]"}
    links = [formats[accessor.type].format(accessor.key) for accessor in path.accessors[:length]]
    return f"`{path.variable}{''.join(links)}`"


class StateRecorder:
    """Builds the guards of one trace."""

    def __init__(self) -> None:
        self.guards = StateGuards()
        self.is_recording = False
        # The tensors whose properties the function may have read, such as `requires_grad`.
        self.inspected_tensors: dict[int, Tensor] = {}
        # Why no guard can tell whether the trace is valid for another call, if that is so.
        self._unguardable: str | None = None
        # These two hold their objects, so that no new object can take over an id.
        self._reached: dict[int, Any] = {}
        self._escaped: dict[int, Any] = {}
        self._to_escape: list[tuple[Any, str]] = []
        # The escaped objects that have attributes, and the names to guard on them.
        self._attribute_owners: list[tuple[Any, set[str]]] = []
        self._attribute_names = {"__call__", "__wrapped__", "forward", "backward"}
        self._new_attribute_names: set[str] = set()
        # The value that each guarded link had, by the id of its owner and its key.
        self._links: dict[tuple[int, Any], Any] = {}
        self._functions: dict[types.CodeType, list[types.FunctionType]] = {}
        self._started_code: set[types.CodeType] = set()
        self._nested_code: set[types.CodeType] = set()
        self._random_states: list[tuple[Callable[[], Any], Any]] = []
        # The initial length of each log. A log is a list that the function only appends to.
        self._log_lengths: dict[int, int] = {}
        self._guarded_bytes = 0
        self._array_addresses: list[tuple[range, str]] = []

    @contextlib.contextmanager
    def recording(self, roots: Iterable[Any]) -> Iterator[None]:
        """Record the code that runs in this block. `roots` are the function and its arguments."""
        for root in roots:
            self._reach(root)
            if callable(root):
                self._escape(root, "the function")
        self._propagate()
        previous: Any = sys.getprofile()
        hook = self._make_hook()
        # This encloses the hook's whole life, since a collection can start at any allocation.
        with suspend_during_collections(hook):
            sys.setprofile(hook)
            self.is_recording = True
            try:
                yield
            finally:
                self.is_recording = False
                if sys.getprofile() is not hook:
                    self._unguardable = "it starts a profiler"
                elif previous is None or callable(previous):
                    sys.setprofile(previous)
                else:
                    # Python 3.11's cProfile is not a callable, and must install itself.
                    sys.setprofile(None)
                    previous.enable()

    def call_unrecorded(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call an op without the hook, which would triple its time. An op reads no Python state."""
        hook = sys.getprofile()
        sys.setprofile(None)
        self.is_recording = False
        try:
            return function(*args)
        finally:
            self.is_recording = True
            sys.setprofile(hook)

    def add_object(self, value: Any) -> None:
        """Guard an object that Tenon's own code used, such as a module or a tensor's hooks."""
        self._escape(value, f"a {type(value).__name__}")
        self._propagate()

    def add_attribute(self, owner: Any, name: str) -> None:
        """Guard an attribute that Tenon's own code read."""
        self._reach(owner)
        self._guard_attribute(owner, name)

    def check_not_in_array(self, x: Tensor) -> None:
        """Raise if `x`, which the graph writes, wraps an array that was there before the trace."""
        for addresses, label in self._array_addresses:
            if x._address in addresses:
                raise TraceError(
                    f"{find_user_line()} writes a traced value into the NumPy array {label}, which "
                    "a graph cannot do. Call from_numpy() outside the function instead."
                )

    def find_side_effect(self) -> str | None:
        """Why a second call would not repeat the recorded one, or None if it would."""
        stored = [value for values in self.guards.read_values() for value in values]
        if any(data_symbols(value) for value in stored if type(value) in (SymInt, Size, tuple)):
            raise TraceError(
                "the function stores a size that depends on data in a Python object, but that size "
                "is not known until the graph runs. Return the tensor, and take its size outside."
            )
        if self._unguardable:
            return self._unguardable
        if any(probe() != state for probe, state in self._random_states):
            return "it draws random numbers from Python or NumPy"
        change = self.guards.find_change()
        return change and f"it changes {change}"

    # The events of the profile hook.

    def _make_hook(self) -> Callable[[types.FrameType, str, Any], None]:
        ignored, urandom = CodeOrigin.IGNORED, os.urandom

        def hook(frame: types.FrameType, event: str, callee: Any) -> None:
            # Nearly all events come from Tenon's own code, and must cost little.
            if event == "call":
                is_ignored = classify_file(frame.f_code.co_filename) is ignored
                if not is_ignored and runs_for_user(frame):
                    self._on_python_call(frame)
            elif event == "c_call":
                if callee is urandom:
                    self._unguardable = "it draws random numbers from the operating system"
                elif classify_file(frame.f_code.co_filename) is not ignored:
                    self._on_builtin_call(frame, callee)

        return hook

    def _on_python_call(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if self._unguardable or (code.co_name == "<module>" and "__spec__" in frame.f_locals):
            return
        accesses = find_accesses(code)
        if code not in self._started_code:
            self._on_first_call(code)
            self._new_attribute_names |= accesses.attribute_names
        # os.getenv is the one library function that reads the program's state from a global.
        is_getenv = code is os.getenv.__code__
        follows_globals = is_getenv or classify_file(code.co_filename) is CodeOrigin.USER
        variables = frame.f_locals
        if follows_globals and "__class__" in code.co_freevars:
            # `super()` reads the attributes of this class's bases.
            self._escape(variables.get("__class__"), "a class")
        for path in accesses.paths:
            if not path.is_global:
                value = variables.get(path.variable)
            elif follows_globals:
                value = self._guard_item(frame.f_globals, path.variable, f"`{path.variable}`")
            else:
                value = None
            self._follow(value, path, accesses.uses_reflection)
        for name in accesses.imports if follows_globals else ():
            self._escape_imports(name, frame.f_globals.get("__package__") or "")
        self._propagate()

    def _on_first_call(self, code: types.CodeType) -> None:
        """Guard the closures and the defaults of the functions that have this code."""
        is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
        is_users = classify_file(code.co_filename) is CodeOrigin.USER and not is_generated
        has_closure = is_users and any(name != "__class__" for name in code.co_freevars)
        if has_closure and code not in self._functions and code not in self._nested_code:
            # A frame does not tell its function. This search is slow, and rarely needed.
            for referrer in gc.get_referrers(code):
                if type(referrer) is types.FunctionType:
                    self._reach(referrer)
        self._started_code.add(code)
        self._nested_code.update(c for c in code.co_consts if isinstance(c, types.CodeType))
        for function in self._functions.get(code, ()):
            self._guard_function(function)

    def _on_builtin_call(self, frame: types.FrameType, callee: Any) -> None:
        if callee in _REFLECTION:
            if runs_for_user(frame) and find_accesses(frame.f_code).uses_reflection:
                for value in list(frame.f_locals.values()):
                    self._escape_all_attributes(value)
        elif classify_file(frame.f_code.co_filename) is not CodeOrigin.USER:
            return
        elif callee in _CLOCKS or callee.__qualname__ in _DATE_METHODS:
            self._unguardable = f"it reads the clock with {callee.__qualname__}()"
        elif callee is open or is_file_read(callee):
            self._unguardable = "it opens or reads a file"
        elif callee is globals:
            self._escape(frame.f_globals, "a global variable")
        self._propagate()

    # Access paths.

    def _follow(self, value: Any, path: AccessPath, uses_reflection: bool, depth: int = 0) -> None:
        """Guard the links of `path` from the one at `depth` on, which starts at `value`."""
        remaining = path.accessors[depth:]
        if id(value) not in self._reached:
            self._new_attribute_names.update(a.key for a in remaining if a.type == "attribute")
            return
        label = _describe(path, depth)
        if not remaining:
            if path.escapes:
                self._escape(value, label)
            if path.escapes and uses_reflection:
                self._escape_all_attributes(value)
        elif type(value) is list and path.accessors == (Accessor("attribute", "append"),):
            self._log_lengths.setdefault(id(value), len(value))
        else:
            for target in self._guard_link(value, remaining[0], label):
                self._follow(target, path, uses_reflection, depth + 1)

    def _guard_link(self, owner: Any, accessor: Accessor, label: str) -> list[Any]:
        """Guard one link, and return the values that it leads to. An unknown value is None."""
        if accessor.type == "attribute":
            return [self._guard_attribute(owner, accessor.key)]
        if accessor.type == "item" and type(owner) is dict:
            return [self._guard_item(owner, accessor.key, f"{label[:-1]}[{accessor.key!r}]`")]
        if type(owner) in (list, tuple):
            elements = self._guard_elements(owner, label)
            if accessor.type == "item":
                index = accessor.key
                is_valid = type(index) is int and -len(elements) <= index < len(elements)
                elements = [elements[index]] if is_valid else []
            for element in elements:
                self._reach(element)
            return elements
        self._escape(owner, label)
        return [None]

    def _guard_once(self, owner: Any, key: Any, probe: Callable[[], Any], label: str) -> Any:
        """Guard a link unless it has a guard, and return its initial value."""
        if (id(owner), key) not in self._links:
            self._reached[id(owner)] = owner
            self._links[id(owner), key] = value = self.guards.add_value(probe, label)
            self._reach(value)
        return self._links[id(owner), key]

    def _guard_item(self, owner: Mapping[Any, Any], key: Any, label: str) -> Any:
        get = dict.get if isinstance(owner, dict) else type(owner).get
        return self._guard_once(owner, ("item", key), partial(get, owner, key, MISSING), label)

    def _guard_elements(self, container: Any, label: str) -> list[Any]:
        """Guard and return a container's contents: for a dict, the keys and the values."""
        key = id(container), "elements"
        if key not in self._links:
            # The methods of the built-in base run no code of a subclass.
            base: Any = next(base for base in _CONTAINERS if is_instance(container, base))
            length = base.__len__(container)
            if self._log_lengths.get(id(container), length) != length:
                self._unguardable = f"it changes {label}"
            if not self._has_room(length):
                return []
            if base in (tuple, frozenset):
                return list(base.__iter__(container))
            self.guards.add_value(partial(base.__len__, container), label)
            if is_instance(container, collections.OrderedDict):
                base = collections.OrderedDict
            readers = [base.keys, base.values] if issubclass(base, dict) else [base.__iter__]
            self._links[key] = []
            for read in readers:
                self._links[key] += self.guards.add_sequence(partial(read, container), label)
        elements: list[Any] = self._links[key]
        return elements

    def _has_room(self, count: int) -> bool:
        if max(len(self.guards), len(self._reached)) + count > MAX_GUARDED_VALUES:
            self._unguardable = f"it can reach more than {MAX_GUARDED_VALUES} Python values"
        return not self._unguardable

    def _guard_class_attribute(self, cls: type, name: str) -> Any:
        """Guard `name` in a class and in all its bases, and return what a lookup finds."""
        for base in cls.__mro__:
            if not base.__flags__ & IMMUTABLE_TYPE_FLAG:
                probe = partial(vars(base).get, name, MISSING)
                self._guard_once(base, ("class", name), probe, f"`{base.__name__}.{name}`")
        return class_attribute(cls, name)

    def _guard_attribute(self, owner: Any, name: str) -> Any:
        """Guard an attribute, and return its value. That is None if code computes it."""
        cls = type(owner)
        if issubclass(cls, types.ModuleType):
            label = f"`{vars(owner).get('__name__')}.{name}`"
            if name in vars(owner):
                return self._guard_item(vars(owner), name, label)
        if issubclass(cls, type):
            value = self._guard_class_attribute(owner, name)
            if value is not MISSING and not hasattr(type(value), "__get__"):
                return value
            # A class method, or an attribute of the metaclass, may use the class in any way.
            self._escape(value, f"`{owner.__name__}.{name}`")
            self._escape(owner, f"`{owner.__name__}`")
            return None

        label = f"`{cls.__name__}.{name}`"
        descriptor, namespace = class_attribute(cls, name), instance_dict(owner)
        is_slot = type(descriptor) is types.MemberDescriptorType
        is_stored = is_slot or (name in namespace and not hasattr(type(descriptor), "__set__"))
        if is_stored and is_module(owner) and name in namespace:
            # All attributes of a module are guarded already.
            return self._links.get((id(namespace), ("item", name)))
        is_plain = is_stored or not hasattr(type(descriptor), "__get__")
        if is_plain and not has_custom_lookup(cls):
            # One `getattr` covers the instance and its classes, and runs no code of the user's.
            return self._guard_once(owner, name, partial(getattr, owner, name, MISSING), label)
        if is_slot:
            return self._guard_once(owner, name, partial(read_slot, descriptor, owner), label)

        value = MISSING
        if class_attribute(cls, "__dict__") is not MISSING and not is_module(owner):
            value = self._guard_item(namespace, name, label)
        if is_stored:
            return value
        self._guard_class_attribute(cls, name)
        self._escape(descriptor, label)
        # A method or a property in Python has access paths of its own, which start at `self`.
        if not is_analysed(descriptor.fget if type(descriptor) is property else descriptor):
            self._escape(owner, f"a {cls.__name__}")
        return None

    def _guard_function(self, function: types.FunctionType) -> None:
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            self._guard_once(cell, "contents", partial(read_cell, cell), f"`{name}`")
        if classify_function(function) is not CodeOrigin.USER:
            return
        label = f"the definition of `{function.__name__}`"
        self._guard_once(function, "__code__", partial(getattr, function, "__code__"), label)
        for name in ("__defaults__", "__kwdefaults__"):
            defaults = self._guard_once(function, name, partial(getattr, function, name), label)
            for value in self._guard_elements(defaults, label) if defaults else ():
                self._reach(value)

    # Reached and escaped objects.

    def _reach(self, value: Any) -> None:
        """Note that `value` was there before the trace."""
        # `current` says whether a trace is running, which is not part of the user's state.
        if id(value) in self._reached or value is MISSING or value is current:
            return
        if type(value) is str and value.isidentifier():
            # It may be the argument of a `getattr`.
            self._new_attribute_names.add(value)
        if type(value) in _IMMUTABLE or is_instance(value, np.generic | np.dtype | SymNumber):
            return
        self._reached[id(value)] = value
        if type(value) is types.FunctionType:
            self._functions.setdefault(value.__code__, []).append(value)
            if value.__code__ in self._started_code:
                self._guard_function(value)
        elif is_module(value):
            self._guard_module(value)

    def _guard_module(self, module: Any) -> None:
        """Guard every attribute and hook of an `nn.Module`, since Tenon's code may read any."""
        namespace, label = vars(module), f"an attribute of {type(module).__name__}"
        self._escape(module, label)
        if (id(namespace), "values") in self._links:
            return
        self._links[id(namespace), "values"] = None
        names = self.guards.add_sequence(namespace.keys, label)
        values = self.guards.add_sequence(namespace.values, label)
        for name, value in zip(names, values, strict=True):
            self._links[id(namespace), ("item", name)] = value
            # A container may be a log that only other code uses. It waits for an access path.
            if callable(value) or is_instance(value, Tensor):
                self._escape(value, f"`{type(module).__name__}.{name}`")
            elif type(value) is not str:
                self._reach(value)
        if hooks := namespace.get("_hooks"):
            self._escape(hooks.before, f"a hook of {type(module).__name__}")
            self._escape(hooks.after, f"a hook of {type(module).__name__}")

    def _escape(self, value: Any, label: str) -> None:
        """Queue `value` for `_propagate`. Warnings call it by `label`."""
        if id(value) not in self._escaped:
            self._to_escape.append((value, label))

    def _escape_imports(self, name: str, package: str) -> None:
        """Let the modules escape that an `import` statement inside a function may bind."""
        for full_name in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
            self._escape(sys.modules.get(full_name), f"`{full_name}`")

    def _escape_all_attributes(self, owner: Any) -> None:
        """Guard an object that code may read by computed names, as `getattr` and `vars` allow."""
        if id(owner) not in self._reached or (id(owner), "all") in self._links:
            return
        self._links[id(owner), "all"] = None
        if is_instance(owner, types.ModuleType) and not is_user_module(owner):
            return
        self._escape(owner, f"a {type(owner).__name__}")
        names = [name for name in list_attributes(owner) if not name.startswith("__")]
        self._escape_attributes(owner, names)

    def _escape_attributes(self, owner: Any, names: Iterable[str]) -> None:
        for name in names:
            self._escape(self._guard_attribute(owner, name), f"`{type(owner).__name__}.{name}`")

    def _propagate(self) -> None:
        """Guard everything reachable from the newly escaped objects and new attribute names."""
        while (self._to_escape or self._new_attribute_names) and self._has_room(0):
            if self._to_escape:
                value, label = self._to_escape.pop()
                self._reach(value)
                if id(value) in self._reached and id(value) not in self._escaped:
                    self._escaped[id(value)] = value
                    self._guard_contents(value, label)
                    self._guard_named_attributes(value, label)
                continue
            names = self._new_attribute_names - self._attribute_names
            self._new_attribute_names = set()
            self._attribute_names |= names
            for owner, own_names in self._attribute_owners if names else ():
                self._escape_attributes(owner, names & own_names)

    def _guard_contents(self, value: Any, label: str) -> None:
        """Guard an escaped object's contents other than attributes, and mark them as escaped."""
        contents: Iterable[Any] = ()
        if is_instance(value, _CONTAINERS):
            contents = self._guard_elements(value, label)
        elif is_instance(value, Tensor):
            self.inspected_tensors[id(value)] = value
        elif is_instance(value, _BUFFERS):
            self._guard_buffer(value, label)
            if is_instance(value, np.ndarray) and value.dtype == object:
                contents = value.flat
        elif probe := random_state_probe(value):
            self._random_states.append((probe, probe()))
        elif type(value) is contextvars.ContextVar:
            contents = [self._guard_once(value, "value", partial(value.get, MISSING), label)]
        elif type(value) is weakref.ref:
            contents = [value()]
        elif type(value) is types.FunctionType:
            if classify_function(value) is not CodeOrigin.USER:
                # A decorator such as `no_grad` holds the user's function in its closure.
                contents = filter(callable, map(read_cell, value.__closure__ or ()))
        elif is_instance(value, Iterator) and not is_instance(value, io.IOBase):
            if not is_analysed(class_attribute(type(value), "__next__")):
                self._unguardable = f"it uses the iterator {label}"
        elif (
            type(value) is types.MethodType and classify_function(value.__func__) is CodeOrigin.USER
        ):
            self._reach(value.__func__)
            self._reach(value.__self__)
        else:
            contents = unwrap(value)
        for item in contents:
            self._escape(item, label)

    def _guard_named_attributes(self, value: Any, label: str) -> None:
        """Guard the attributes of an escaped object that the traced code names, now or later."""
        names = list_attributes(value)
        is_from_tenon = type(value).__module__.startswith("tenon.")
        if is_from_tenon and callable(value) and not is_module(value):
            # An op or a compiled function keeps caches, which no result depends on.
            names &= {"__wrapped__"}
        has_dict = class_attribute(type(value), "__dict__") is not MISSING
        if has_dict and not (callable(value) or is_instance(value, Tensor | types.ModuleType)):
            # This notices an attribute that did not exist when the code looked for it.
            self.guards.add_value(instance_dict(value).__len__, f"the attributes of {label}")
        if names:
            self._attribute_owners.append((value, names))
            self._escape_attributes(value, names & self._attribute_names)

    def _guard_buffer(self, buffer: Any, label: str) -> None:
        if isinstance(buffer, np.memmap) and buffer.mode == "r":
            return
        if isinstance(buffer, np.ndarray) and buffer.size:
            self._array_addresses.append((address_range(buffer), label))
        self._guarded_bytes += buffer.nbytes if hasattr(buffer, "nbytes") else len(bytes(buffer))
        if self._guarded_bytes > MAX_GUARDED_BYTES:
            self._unguardable = f"it reads more than {MAX_GUARDED_BYTES >> 20} MiB of NumPy arrays"
        else:
            self.guards.add_sequence(partial(read_buffer, buffer), label)
