"""Making the random number generators (RNGs) that user code creates follow the study's streams.

An RNG that a module or an instance holds is reseeded before each draw and fit. An RNG that is
created without a seed gets one from the current stream, in place of the operating system's entropy.
"""

import gc
import hashlib
import random
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.random import bit_generator

from recovery.execution.streams import (
    Stream,
    create_rng,
    derive_stream,
    preserve_global_states,
    seed_global_states,
)

_RNG_TYPES = (np.random.BitGenerator, np.random.RandomState, random.Random)
_GLOBAL_RNGS = (np.random.get_state.__self__, random.getstate.__self__)  # type: ignore[attr-defined]
_numpy_seeding: Any = bit_generator
_read_system_entropy, _seed_python_rng = _numpy_seeding.randbits, random.Random.seed
_convert_numpy_seed = _numpy_seeding._coerce_to_uint32_array
_EMPTY_SPAWN_KEY = _convert_numpy_seed(())


class HeldRng:
    """An RNG that outlives a call. `module_name` and `identity` distinguish its stream."""

    def __init__(self, rng: Any, module_name: str | None, identity: object) -> None:
        self.rng, self.module_name, self.identity = rng, module_name, identity
        self.initial_state = self.get_state()

    def get_state(self) -> Any:
        """Return the current state of the RNG."""
        if isinstance(self.rng, random.Random):
            return self.rng.getstate()
        if isinstance(self.rng, np.random.RandomState):
            return self.rng.get_state(legacy=False)
        return self.rng.state

    def reset(self) -> None:
        """Restore the state that the RNG had when it was found."""
        self._set_state(self.initial_state)

    def reseed(self, key: object, target_module: str | None) -> None:
        """Set a state that depends only on `key` and on the RNG's identity.

        The name of `target_module`, which defines the running component, is omitted, because it
        depends on the working directory and is `__main__` in a script.
        """
        module_name = None if self.module_name == target_module else self.module_name
        seed = _hash_to_bits((key, module_name, self.identity), 128)
        if isinstance(self.rng, random.Random):
            self.rng.seed(seed)
        else:
            self._set_state(type(getattr(self.rng, "_bit_generator", self.rng))(seed).state)

    def _set_state(self, state: Any) -> None:
        if isinstance(self.rng, random.Random):
            self.rng.setstate(state)
        elif isinstance(self.rng, np.random.RandomState):
            self.rng.set_state(state)
        else:
            self.rng.state = state


class RandomStates:
    """The random state of a process that runs user code. Only one is installed at a time."""

    def __init__(self) -> None:
        #: While it is a set, it collects the seeds that code other than the harness gives to RNGs.
        self.recorded_seeds: set[str] | None = None
        #: Whether an RNG was seeded at a new call site since `find_retained_rngs` was last called.
        self.has_new_seeding_site = False
        self._seeding_sites: set[tuple[int, int]] = set()
        self._namespaces: list[tuple[Mapping[str, Any], str]] = []
        self._target_module: str | None = None
        self._module_rngs: list[HeldRng] = []
        self._visited_by_modules: dict[int, Any] = {}
        self._key: object = None
        self._entropy_counts = Counter[str]()
        self._imported_modules: list[ModuleType] | None = None

    def install(self) -> None:
        """Give unseeded RNGs their seeds from this object, unless another one is installed."""
        self._is_installed = _numpy_seeding.randbits is _read_system_entropy
        if not self._is_installed:
            return

        def seed_python_rng(rng: random.Random, a: Any = None, version: int = 2) -> None:
            frame = sys._getframe(1)
            if frame.f_code is random.Random.__init__.__code__:
                frame = frame.f_back or frame
            a = self._draw_entropy(128, frame) if a is None else a
            self._record_seed(a, frame)
            _seed_python_rng(rng, a, version)

        def convert_numpy_seed(seed: Any) -> Any:
            if type(seed) is tuple and not seed:  # NumPy also converts the empty spawn key.
                return _EMPTY_SPAWN_KEY
            frame = sys._getframe(1)
            if frame.f_code is create_rng.__code__:  # It runs for each draw, and gives uint32.
                return seed
            self._record_seed(seed, frame)
            return _convert_numpy_seed(seed)

        _numpy_seeding._coerce_to_uint32_array = convert_numpy_seed
        _numpy_seeding.randbits = lambda bit_count: self._draw_entropy(bit_count, sys._getframe(1))
        random.Random.seed = seed_python_rng  # type: ignore[assignment]

    def uninstall(self) -> None:
        """Give unseeded RNGs the operating system's entropy again."""
        if self._is_installed:
            _numpy_seeding.randbits = _read_system_entropy
            _numpy_seeding._coerce_to_uint32_array = _convert_numpy_seed
            random.Random.seed = _seed_python_rng  # type: ignore[method-assign]

    def seed(
        self,
        seed: int,
        stream: Stream,
        replication: int,
        rngs: Iterable[HeldRng] = (),
        target_module: str | None = None,
    ) -> None:
        """Seed the global states, the modules' RNGs and `rngs` for `replication` of `stream`."""
        seed_global_states(seed, stream, replication)
        self._key = key = seed, stream, replication
        self._target_module = target_module
        self._entropy_counts.clear()
        for held in (*self._module_rngs, *rngs):
            held.reseed(key, target_module)

    def seed_for_construction(self, seed: int, stream: Stream) -> None:
        """Prepare to construct the owner of `stream`, with the modules' RNGs as imported."""
        self.seed(seed, stream, 0)
        for held in self._module_rngs:
            held.reset()

    @contextmanager
    def isolate_import(self, module: ModuleType) -> Iterator[None]:
        """Make importing `module` deterministic, without advancing the current stream."""
        outer_state = self._key, self._entropy_counts, self._imported_modules
        is_outermost = self._imported_modules is None
        self._imported_modules = modules = outer_state[2] if outer_state[2] is not None else []
        self._key, self._entropy_counts = ("import", module.__name__), Counter()
        try:
            with preserve_global_states() if is_outermost else nullcontext():
                if is_outermost:  # One module may set a seed for another.
                    seed_global_states(0, derive_stream(module.__name__), 0)
                yield
        finally:
            self._key, self._entropy_counts, self._imported_modules = outer_state
        # In order of completion, so an RNG belongs to the module that creates it, not an importer.
        modules.append(module)
        for imported in modules if is_outermost else ():
            self.register_namespace(vars(imported), imported.__name__)

    def register_namespace(self, namespace: Mapping[str, Any], module_name: str) -> None:
        """Reseed from now on the RNGs in `namespace`, the globals of the module `module_name`."""
        rngs = _find_rngs(namespace, module_name, self._visited_by_modules, {})
        self._namespaces.append((namespace, module_name))
        self._module_rngs += rngs
        for held in rngs if self._key else ():  # A fit can import a module.
            held.reseed(self._key, self._target_module)

    def find_instance_rngs(self, instance: object) -> list[HeldRng]:
        """Return the RNGs that `instance` holds and no module does."""
        return _find_rngs({"": instance}, None, {}, self._visited_by_modules)

    def find_retained_rngs(self, instance: object, rngs: Iterable[HeldRng]) -> list[HeldRng]:
        """Return the RNGs that a call has stored in a module, or in `instance` besides `rngs`."""
        self.has_new_seeding_site = False
        visited = {id(held.rng): held.rng for held in (*self._module_rngs, *rngs)}
        return [
            held
            for namespace, module_name in (*self._namespaces, ({"": instance}, None))
            for held in _find_rngs(namespace, module_name, visited, {})
        ]

    def _record_seed(self, seed: object, caller: FrameType) -> None:
        code = caller.f_code
        if code is HeldRng.reseed.__code__:
            return
        if self.recorded_seeds is not None:
            # RandomState(seed) applies its seed in compiled code, after it has drawn entropy.
            self.recorded_seeds.add("unknown" if "RandomState" in code.co_names else repr(seed))
        if (site := (id(code), caller.f_lasti)) not in self._seeding_sites:
            self._seeding_sites.add(site)
            self.has_new_seeding_site = True

    def _draw_entropy(self, bit_count: int, caller: FrameType) -> int:
        package = caller.f_globals.get("__name__", "").partition(".")[0]
        if self._key is None or package in sys.stdlib_module_names:  # As for temporary names.
            return _read_system_entropy(bit_count)
        # Counted by function, so that a library's import in a worker's first fit shifts nothing.
        function = caller.f_code.co_qualname
        self._entropy_counts[function] += 1
        return _hash_to_bits((self._key, function, self._entropy_counts[function]), bit_count)


def _find_rngs(
    namespace: Mapping[str, Any],
    module_name: str | None,
    visited: dict[int, Any],
    excluded: Mapping[int, Any],
) -> list[HeldRng]:
    """Search the objects that `namespace` refers to, and the classes of `module_name`."""
    rngs: list[HeldRng] = []
    counts, identities = Counter[str](), dict[str, object]()
    pending = [(name, value) for name, value in reversed(list(namespace.items()))]
    while pending:
        name, value = pending.pop()
        if id(value) in visited or id(value) in excluded or name in ("__builtins__", "__loader__"):
            continue
        visited[id(value)] = value
        if not isinstance(value, _RNG_TYPES):
            pending += reversed(_list_references(name, value, module_name))
        elif not (isinstance(value, random.SystemRandom) or value in _GLOBAL_RNGS):
            counts[name] += 1
            rngs.append(held := HeldRng(value, module_name, (name, counts[name])))
            # RNGs that were given one seed keep drawing equal numbers.
            held.identity = identities.setdefault(repr(held.initial_state), held.identity)
    return rngs


def _list_references(name: str, value: Any, module_name: str | None) -> list[tuple[str, Any]]:
    if isinstance(value, ModuleType | FrameType | CodeType) or type(value).__name__ == "ModuleSpec":
        return []
    if isinstance(value, type):
        return [(name, x) for x in vars(value).values()] if value.__module__ == module_name else []
    if isinstance(value, FunctionType):
        parts = value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
        references = [(name, part) for part in parts if part]
        # A script's functions and all lambdas arrive by value, with their own copy of the globals.
        is_by_value = module_name == "__main__" and "__spec__" not in value.__globals__
        return references + list(value.__globals__.items()) if is_by_value else references
    return [(name, x) for x in gc.get_referents(value) if type(x) not in (str, int, float)]


def _hash_to_bits(value: object, bit_count: int) -> int:
    return int.from_bytes(hashlib.shake_256(repr(value).encode()).digest(bit_count // 8))
