"""A numba SIMD type of 64 float32 lanes, with its operations.

The operations emit target-independent LLVM IR, from which LLVM selects the host CPU's vector
instructions. Comparisons with NaN are false, which lets the neighbor search skip missing values
without masks. The operators `+`, `-`, `*` and `/` work lane-wise.

Everything here is callable only from compiled code. Callers omit each function's first parameter,
which numba supplies.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 64
# Vectors exist only in compiled code, so there is no Python class to annotate them with.
SimdVector: TypeAlias = Any

# What an `@intrinsic` returns: its numba signature, and the function that emits its IR.
_IntrinsicDefinition: TypeAlias = tuple[Signature, Callable[..., object]]
_LLVM_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LLVM_INT_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)


class _SimdVectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _SimdVectorType("SimdVector")
register_model(_SimdVectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_FLOAT_VECTOR)
)


def _register_operation(
    return_type: types.Type, *argument_types: type
) -> Callable[[Callable[..., object]], Callable[..., Any]]:
    """Decorate `emit(builder, *arguments)` so that compiled code can call `emit(*arguments)`."""

    def decorate(emit: Callable[..., object]) -> Callable[..., Any]:
        # numba reads the arity from the typing function's signature, so `*args` would not work.
        typing_functions = {
            1: lambda a: return_type,
            2: lambda a, b: return_type,
            3: lambda a, b, c: return_type,
        }
        type_callable(emit)(lambda typing_context: typing_functions[len(argument_types)])
        lower_builtin(emit, *argument_types)(
            lambda context, builder, signature, arguments: emit(builder, *arguments)
        )
        return emit

    return decorate


def _register_operator(python_operator: Callable[..., object], instruction: str) -> None:
    def infer_type(a: types.Type, b: types.Type) -> types.Type | None:
        return _VECTOR if a == b == _VECTOR else None

    type_callable(python_operator)(lambda typing_context: infer_type)
    lower_builtin(python_operator, _SimdVectorType, _SimdVectorType)(
        lambda context, builder, signature, arguments: getattr(builder, instruction)(*arguments)
    )


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _call_llvm_intrinsic(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    """Emit a call to an LLVM intrinsic that returns the type of its first argument."""
    function_type = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _get_vector_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Emit the address of `array.flat[offset]`, where `arguments` starts with those two."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _LLVM_FLOAT_VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(typing_context: object, array: types.Array, offset: types.Integer) -> _IntrinsicDefinition:
    """Read 64 values of a float32 array, starting at flat index `offset`. No bounds check."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        return builder.load(_get_vector_pointer(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(
    typing_context: object, array: types.Array, offset: types.Integer, vector: types.Type
) -> _IntrinsicDefinition:
    """Write `vector` to a float32 array, starting at flat index `offset`. No bounds check."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> None:
        pointer = _get_vector_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic  # type: ignore[untyped-decorator]
def splat(typing_context: object, value: types.Number) -> _IntrinsicDefinition:
    """Broadcast a scalar to every lane."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        vector = builder.insert_element(_LLVM_FLOAT_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, _LLVM_INT_VECTOR(None))

    return _VECTOR(types.float32), emit


@_register_operation(_VECTOR, _SimdVectorType, _SimdVectorType, _SimdVectorType)
def multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """Return `a * b + c`, fused if the CPU supports it."""
    return _call_llvm_intrinsic(builder, f"llvm.fmuladd.v{LANE_COUNT}f32", a, b, c)


@_register_operation(_VECTOR, _SimdVectorType)
def absolute(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    return _call_llvm_intrinsic(builder, f"llvm.fabs.v{LANE_COUNT}f32", a)


@_register_operation(_VECTOR, _SimdVectorType)
def floor(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    return _call_llvm_intrinsic(builder, f"llvm.floor.v{LANE_COUNT}f32", a)


@_register_operation(_VECTOR, _SimdVectorType, _SimdVectorType)
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return the lane-wise maximum, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_register_operation(_VECTOR, _SimdVectorType, _SimdVectorType)
def minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return the lane-wise minimum, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_register_operation(_VECTOR, _SimdVectorType, _SimdVectorType, _SimdVectorType)
def select_not_nan(builder: ir.IRBuilder, test: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return `a` where `test` is not NaN, and `b` elsewhere."""
    return builder.select(builder.fcmp_ordered("ord", test, test), a, b)


@_register_operation(_VECTOR, _SimdVectorType, _SimdVectorType, _SimdVectorType)
def select_positive(builder: ir.IRBuilder, test: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return `a` where `test > 0`, and `b` elsewhere."""
    return builder.select(builder.fcmp_ordered(">", test, _LLVM_FLOAT_VECTOR(None)), a, b)


@_register_operation(types.int64, _SimdVectorType, _SimdVectorType)
def compare_less(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return a bitmask of the lanes in which `a < b`."""
    return builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANE_COUNT))


@_register_operation(types.float32, _SimdVectorType)
def reduce_min(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    """Return the smallest lane. Lanes must be non-negative: they are compared as integers."""
    function_type = ir.FunctionType(ir.IntType(32), [_LLVM_INT_VECTOR])
    name = f"llvm.vector.reduce.smin.v{LANE_COUNT}i32"
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    min_bits = builder.call(function, [builder.bitcast(a, _LLVM_INT_VECTOR)])
    return builder.bitcast(min_bits, ir.FloatType())


@_register_operation(_VECTOR, _SimdVectorType)
def convert_bits_to_float(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    """Return the equivalent of `a.view(int32).astype(float32)`."""
    return builder.sitofp(builder.bitcast(a, _LLVM_INT_VECTOR), _LLVM_FLOAT_VECTOR)


@_register_operation(_VECTOR, _SimdVectorType)
def convert_float_to_bits(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    """Return the equivalent of `a.astype(int32).view(float32)`."""
    return builder.bitcast(builder.fptosi(a, _LLVM_INT_VECTOR), _LLVM_FLOAT_VECTOR)


@_register_operation(types.int64, types.Integer)
def count_trailing_zeros(builder: ir.IRBuilder, bitmask: ir.Value) -> ir.Value:
    """Return the index of the lowest set bit. The result is undefined for 0."""
    return builder.cttz(bitmask, ir.IntType(1)(1))
