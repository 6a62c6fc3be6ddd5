"""The decorators that mark a family's functions for compilation, without importing numba."""

from collections.abc import Callable

#: Each marked function, and whether it is inlined. `dispatch` registers them with numba.
KERNELS: dict[Callable[..., object], bool] = {}


def mark_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Make `function` callable from compiled code. Called from Python, it is interpreted."""
    KERNELS[function] = False
    return function


def mark_inline_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Like `mark_kernel`, for a function in an inner loop."""
    KERNELS[function] = True
    return function
