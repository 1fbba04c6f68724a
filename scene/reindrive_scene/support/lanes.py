"""Sixteen float32 values that a kernel treats as one number.

Numba vectorises only long, simple loops, and a Gaussian covers a few pixels. `Lanes` is LLVM's own vector type, which
becomes AVX-512, AVX2 or NEON instructions, whichever the machine has. Arithmetic mixes it with plain numbers, and
comparisons give a `Mask` for `where`. Everything here works only inside kernels.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any
Mask = Any
LANES = 16
BLOCK = 4
"""As pixels, the lanes are a square of this side, row by row."""

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS, _BITS = (ir.VectorType(each, LANES) for each in (_FLOAT, _INT, ir.IntType(1)))


class _VectorType(types.Type):
    pass


_lanes, _mask = _VectorType("Lanes"), _VectorType("Mask")
register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS if kind == _lanes else _BITS)
)


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(order)), list(order)))


def _repeat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, _INT(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def _vectors(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    return [
        value if isinstance(kind, _VectorType) else _repeat(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), values)


def _define(function: Any, count: int, result: Any, emit: Callable[..., Any], takes: Any = _lanes) -> None:
    """Teach Numba an operator or a builtin, for which any operand but one may be a plain number."""

    def result_of(*kinds: Any) -> Any:
        fits = all(kind == takes or (takes == _lanes and isinstance(kind, types.Number)) for kind in kinds)
        return result if fits and takes in kinds else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature.args, values))

    type_callable(function)(lambda _: (lambda a: result_of(a)) if count == 1 else (lambda a, b: result_of(a, b)))
    forms = [(takes,)] if count == 1 else [(takes, takes), (takes, types.Number), (types.Number, takes)]
    for form in forms:
        lower_builtin(function, *form)(lower)


def _define_operators() -> None:
    for name, instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
        for function in (getattr(operator, name), getattr(operator, f"i{name}")):
            _define(function, 2, _lanes, getattr(ir.IRBuilder, instruction))
    for name, sign in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "==")):
        _define(getattr(operator, name), 2, _mask, lambda builder, a, b, sign=sign: builder.fcmp_ordered(sign, a, b))
    _define(operator.and_, 2, _mask, ir.IRBuilder.and_, _mask)
    _define(operator.or_, 2, _mask, ir.IRBuilder.or_, _mask)
    _define(operator.neg, 1, _lanes, ir.IRBuilder.fneg)
    _define(abs, 1, _lanes, lambda builder, a: _call(builder, "fabs.v16f32", _FLOATS, a))


_define_operators()


def _on_vectors(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, _, values: emit(
        builder, *_vectors(context, builder, signature.args, values)
    )


@intrinsic
def every(_: Any, value: Any) -> Any:
    """The number in every lane."""
    return _on_vectors(_lanes(value), lambda builder, a: a)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return _on_vectors(_lanes(), lambda builder: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)]))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return _on_vectors(_lanes(mask, chosen, other), ir.IRBuilder.select)


@intrinsic
def least(_: Any, first: Any, second: Any) -> Any:
    """`second` where either is NaN."""
    return _on_vectors(_lanes(first, second), lambda ops, a, b: ops.select(ops.fcmp_ordered("<", a, b), a, b))


@intrinsic
def most(_: Any, first: Any, second: Any) -> Any:
    """`second` where either is NaN."""
    return _on_vectors(_lanes(first, second), lambda ops, a, b: ops.select(ops.fcmp_ordered(">", a, b), a, b))


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _on_vectors(_lanes(value), lambda builder, a: _call(builder, "sqrt.v16f32", _FLOATS, a))


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _on_vectors(_lanes(value), lambda builder, a: _call(builder, "floor.v16f32", _FLOATS, a))


@intrinsic
def total(_: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for step in (8, 4, 2, 1):
            vector = builder.fadd(vector, _shuffle(builder, vector, vector, [lane ^ step for lane in range(LANES)]))
        return builder.extract_element(vector, _INT(0))

    return _on_vectors(types.float32(value), emit)


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    return _on_vectors(
        types.boolean(mask), lambda builder, a: _call(builder, "vector.reduce.or.v16i1", ir.IntType(1), a)
    )


def _interleaved(builder: Any, first: Any, second: Any) -> list[Any]:
    return [
        _shuffle(builder, first, second, [half + lane // 2 + lane % 2 * LANES for lane in range(LANES)])
        for half in (0, 8)
    ]


@intrinsic
def totals(_: Any, values: Any) -> Any:
    """Lane i is the total of the i-th of up to sixteen values, for a fifth of the work of taking each apart."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, arguments[0])
        rows += [ir.Constant(_FLOATS, None)] * (LANES - len(rows))
        while (half := len(rows) // 2) > 0:
            rows = [builder.fadd(*_interleaved(builder, a, b)) for a, b in zip(rows[:half], rows[half:], strict=True)]
        return rows[0]

    return _lanes(values), emit


def _address(context: Any, builder: Any, kind: Any, array: Any, indices: Sequence[Any], pointee: Any, span: int) -> Any:
    """Of an element, after which `span - 1` more must lie along the last axis."""
    array = context.make_array(kind)(context, builder, array)
    indices = [*indices, *[_LONG(0)] * (kind.ndim - len(indices))]
    if context.enable_boundscheck:
        last = [*indices[:-1], builder.add(indices[-1], _LONG(span - 1))]
        for index, size in zip([*indices, *last], cgutils.unpack_tuple(builder, array.shape) * 2, strict=True):
            with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, size)):
                context.call_conv.return_user_exc(builder, IndexError, ("lanes are out of bounds",))
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, indices), pointee.as_pointer())


def _indices(context: Any, builder: Any, kind: Any, index: Any) -> list[Any]:
    if isinstance(kind, types.Integer):
        return [context.cast(builder, index, kind, types.int64)]
    parts = zip(cgutils.unpack_tuple(builder, index), kind, strict=True)
    return [context.cast(builder, part, each, types.int64) for part, each in parts]


def _is_plain(array: Any, *dtypes: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype in dtypes


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Sixteen neighbours along the last axis of a float32 or uint8 array. Indices that are left out are zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        at = _address(context, builder, array, values[0], _indices(context, builder, index, values[1]), stored, LANES)
        vector = builder.load(at, align=1, typ=stored)
        return vector if array.dtype == types.float32 else builder.uitofp(vector, _FLOATS)

    return (_lanes(array, index), emit) if _is_plain(array, types.float32, types.uint8) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`. Into uint8 or int32 the values are cut to whole numbers, and must fit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        at = _address(context, builder, array, values[0], _indices(context, builder, index, values[1]), stored, LANES)
        (vector,) = _vectors(context, builder, [value], values[2:])
        if array.dtype != types.float32:
            vector = builder.trunc(builder.fptosi(vector, _INTS), stored)
        builder.store(vector, at, align=1)

    fits = _is_plain(array, types.float32, types.uint8, types.int32)
    return (types.none(array, index, value), emit) if fits else None


def _block_rows(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    *outer, row, column = _indices(context, builder, signature.args[1], values[1])
    places = ([*outer, builder.add(row, _LONG(down)), column] for down in range(BLOCK))
    quad = ir.VectorType(_FLOAT, BLOCK)
    return [_address(context, builder, signature.args[0], values[0], place, quad, BLOCK) for place in places]


@intrinsic
def load_block(_: Any, image: Any, index: Any) -> Any:
    """The square of pixels whose first is at `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        quad = ir.VectorType(_FLOAT, BLOCK)
        a, b, c, d = (builder.load(at, align=1, typ=quad) for at in _block_rows(context, builder, signature, values))
        return _shuffle(builder, _shuffle(builder, a, b, range(8)), _shuffle(builder, c, d, range(8)), range(LANES))

    return (_lanes(image, index), emit) if _is_plain(image, types.float32) else None


@intrinsic
def store_block(_: Any, image: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for row, at in enumerate(_block_rows(context, builder, signature, values)):
            builder.store(_shuffle(builder, values[2], values[2], range(BLOCK * row, BLOCK * row + BLOCK)), at, align=1)

    return (types.none(image, index, _lanes), emit) if _is_plain(image, types.float32) else None


@intrinsic
def transpose(_: Any, array: Any, first: Any) -> Any:
    """Swap rows and columns of the sixteen rows from `first` of an (N, 16) array, in place."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (start,) = _indices(context, builder, first, values[1])
        starts = ([builder.add(start, _LONG(row))] for row in range(LANES))
        places = [_address(context, builder, array, values[0], each, _FLOATS, LANES) for each in starts]
        rows = [builder.load(at, align=1, typ=_FLOATS) for at in places]
        for _ in range(4):
            rows = [row for a, b in zip(rows[:8], rows[8:], strict=True) for row in _interleaved(builder, a, b)]
        for row, at in zip(rows, places, strict=True):
            builder.store(row, at, align=1)

    return (types.none(array, first), emit) if _is_plain(array, types.float32) else None


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start bringing a row into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        at = _address(context, builder, array, values[0], _indices(context, builder, row, values[1]), ir.IntType(8), 1)
        _call(builder, "prefetch.p0", ir.VoidType(), at, _INT(0), _INT(3), _INT(1))

    return types.none(array, row), emit


def _gathered(context: Any, builder: Any, signature: Any, values: Any, element: Any) -> Any:
    kind = signature.args[0]
    rows, columns = (builder.fptosi(each, _INTS) for each in _vectors(context, builder, signature.args[1:], values[1:]))
    width = cgutils.unpack_tuple(builder, context.make_array(kind)(context, builder, values[0]).shape)[1]
    flat = builder.add(builder.mul(rows, _repeat(builder, builder.trunc(width, _INT))), columns)
    result, span = ir.Constant(ir.VectorType(element, LANES), None), element.width // 32
    for lane in map(_INT, range(LANES)):
        # Only a bounds check needs the row and the column apart.
        parts = (rows, columns) if context.enable_boundscheck else (ir.Constant(_INTS, None), flat)
        place = [builder.zext(builder.extract_element(part, lane), _LONG) for part in parts]
        at = _address(context, builder, kind, values[0], place, element, span)
        result = builder.insert_element(result, builder.load(at, align=1, typ=element), lane)
    return result


@intrinsic
def gather(_: Any, table: Any, rows: Any, columns: Any) -> Any:
    """Each lane's own element of a two-dimensional float32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(_gathered(context, builder, signature, values, _INT), _FLOATS)

    return (_lanes(table, rows, columns), emit) if _is_plain(table, types.float32) else None


@intrinsic
def gather_pair(_: Any, table: Any, rows: Any, columns: Any) -> Any:
    """Each lane's element and the next in its row. From uint32 they are raw bits, for `byte`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = builder.bitcast(_gathered(context, builder, signature, values, _LONG), ir.VectorType(_FLOAT, 2 * LANES))
        halves = [_shuffle(builder, both, both, range(first, 2 * LANES, 2)) for first in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    fits = _is_plain(table, types.float32, types.uint32)
    return (types.UniTuple(_lanes, 2)(table, rows, columns), emit) if fits else None


@intrinsic
def byte(_: Any, words: Any, place: Any) -> Any:
    """One of the four bytes of gathered words, from 0 to 255."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shift = builder.mul(context.cast(builder, values[1], place, types.int32), _INT(8))
        shifted = builder.lshr(builder.bitcast(values[0], _INTS), _repeat(builder, shift))
        return builder.sitofp(builder.and_(shifted, _repeat(builder, _INT(255))), _FLOATS)

    return _lanes(words, place), emit
