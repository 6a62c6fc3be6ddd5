"""Random streams. Each depends on its owner's identity, and on no other part of a study."""

import hashlib
import json
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np

Stream = tuple[int, ...]
_WORD_MASK = 0xFFFFFFFF


def derive_stream(*identity: Any) -> Stream:
    """Return four 32-bit words for `identity`. Key order is ignored, and 50 equals 50.0."""
    text = json.dumps(_normalise(identity), sort_keys=True)
    words = np.frombuffer(hashlib.sha256(text.encode()).digest()[:16], "<u4")
    return tuple(words.tolist())


def create_rng(seed: int, stream: Stream, replication: int) -> np.random.Generator:
    """Return the random number generator of `replication` in `stream`."""
    # NumPy takes several times as long to convert Python integers into the same words.
    words = np.array([*_split_words(seed), *stream, replication], np.uint32)
    return np.random.default_rng(np.random.SeedSequence(words))


def seed_global_states(seed: int, stream: Stream, replication: int) -> None:
    """Seed `random`, `numpy.random` and their counterparts in numba for `replication`."""
    key = _hash_stream(seed, stream)
    random.seed(key << 32 | replication)
    # NumPy seeds five times as fast from one word. Each step is invertible, so no two replications
    # get the same word.
    word = (replication ^ key) * 0x9E3779B1 & _WORD_MASK
    word = (word ^ word >> 16 ^ key >> 32) * 0x85EBCA6B & _WORD_MASK
    np.random.seed(word)  # noqa: NPY002
    # numba's public way to seed needs a compiled function, which costs 0.3 s in each worker.
    if numba_helpers := sys.modules.get("numba._helperlib"):
        for pointer in _get_numba_pointers(numba_helpers):
            key >>= 32
            numba_helpers.rnd_seed(pointer, (word ^ key >> 32) & _WORD_MASK)


def get_global_states() -> list[Any]:
    """Return the states that `seed_global_states` sets, in a form that can be compared."""
    states = [random.getstate(), np.random.get_state()[1].tobytes()]  # noqa: NPY002
    if numba_helpers := sys.modules.get("numba._helperlib"):
        states += map(numba_helpers.rnd_get_state, _get_numba_pointers(numba_helpers))
    return states


@contextmanager
def preserve_global_states() -> Iterator[None]:
    """Restore the states of `random` and `numpy.random` on leaving the block."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


def _get_numba_pointers(helpers: Any) -> tuple[int, int]:
    return helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()


@lru_cache
def _hash_stream(seed: int, stream: Stream) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, stream)).encode()).digest()[:16])


@cache
def _split_words(seed: int) -> list[int]:
    return [seed >> bit & _WORD_MASK for bit in range(0, max(seed.bit_length(), 128), 32)]


def _normalise(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _normalise(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_normalise(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
