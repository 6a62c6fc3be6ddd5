"""Dispatch on a family's code in compiled code."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

import recovery.estimators.families.registry  # noqa: F401  Importing a family fills KERNELS.
from recovery.estimators.families.kernels import KERNELS

for _function, _is_inlined in KERNELS.items():
    register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=_is_inlined)(_function)


def build_dispatcher(kernels: Sequence[Callable[..., Any]]) -> Callable[[int, Any], Any]:
    """Return `dispatch(code, arguments)`, which compiles to `kernels[code](*arguments)`.

    It is a switch over direct calls, so they can be inlined and the caller can be cached. Function
    pointers allow neither. All `kernels` must return the same type.
    """

    def dispatch(typing_context: Any, code: Any, arguments: Any) -> Any:
        function_types = [typing_context.resolve_value_type(kernel) for kernel in kernels]
        signatures = [
            function_type.get_call_type(typing_context, tuple(arguments), {})
            for function_type in function_types
        ]
        [return_type] = {signature.return_type for signature in signatures}

        def generate_switch(context: Any, builder: Any, _: Any, values: Any) -> Any:
            unpacked = cgutils.unpack_tuple(builder, values[1])
            result = cgutils.alloca_once(builder, context.get_value_type(return_type))
            blocks = [builder.append_basic_block() for _ in kernels]
            end_block = builder.append_basic_block()
            switch = builder.switch(values[0], blocks[-1])
            for index, block in enumerate(blocks):
                switch.add_case(index, block)
                builder.position_at_end(block)
                call = context.get_function(function_types[index], signatures[index])
                builder.store(call(builder, unpacked), result)
                builder.branch(end_block)
            builder.position_at_end(end_block)
            return builder.load(result)

        return return_type(types.int64, arguments), generate_switch

    return intrinsic(dispatch)
