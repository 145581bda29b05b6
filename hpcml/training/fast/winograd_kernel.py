"""The compiled part of `winograd`. It takes a few tiles at a time through all stages, so that they stay in cache.

Numba's loops would not keep a tile or a block of sums in vector registers, so intrinsics spell out those two steps.
Numba's cache on disk notices changes to this file alone, which is why all that is compiled stands here.
Addresses and strides count floats, not bytes. Nothing is checked.
"""

import ctypes
import functools
import zlib
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

TILE = 4  # outputs along each side
KERNELS = () if numba.config.DISABLE_JIT else (3, 5)

_POINTS = (0, 1, -1, 1 / 2, -1 / 2, 2, -2)  # and infinity
_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
_LANES = 16 if "+avx512f" in _FEATURES else 8
_ROWS, _MOST_VECTORS = _LANES // 2, 3  # a block of sums takes three quarters of the registers
_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, _LANES)
_IN_PARALLEL = ctypes.CDLL(torch._C.__file__).GOMP_parallel

_compiled = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False)


class Images(NamedTuple):
    """Samples x depth x rows x columns x channels, and room for the products of some of their tiles."""

    address: int
    rows: int
    columns: int
    channels: int
    span: int  # of a tile: `TILE` for outputs, more for inputs, and all of a kernel
    top: int  # padding
    left: int
    products: int  # the address of products x depth x tiles x `width`, with eight rows to spare at the end
    width: int  # the channels, rounded up to a multiple of 16
    plane: int  # from one product to the next


class Tiling(NamedTuple):
    side: int  # products along each axis
    rows: int  # of tiles
    columns: int
    depth: int
    taps: int  # of the kernel along the depth
    groups: int
    samples: int
    at_once: int  # tiles


class ThreadWork(NamedTuple):
    """Convolve `source` with `weights` into `target`, and correlate it with `partner` into `gradient`.

    Where the address of `target` or `gradient` is 0, that half is left out. Both start from the `bias`.
    """

    source: Images
    weights: Images  # a sample for each channel of the source
    target: Images
    partner: Images
    gradient: Images
    tiling: Tiling
    bias: int


def run(shares: Sequence[ThreadWork]) -> None:
    """Run the shares on torch's OpenMP threads, which spin while they wait and would slow any other threads."""
    table = np.array([len(shares), *(n for work in shares for n in (*chain(*work[:-1]), work.bias))], dtype=np.int64)
    # Use all threads, since OpenMP would end those that a smaller team leaves out.
    _IN_PARALLEL(*map(ctypes.c_void_p, (_compiled_work().address, table.ctypes.data)), torch.get_num_threads(), 0)


def _matrices(kernel: int) -> list[np.ndarray]:
    """Return the matrices that transform a tile's inputs, outputs and kernel into its products along one axis."""
    products = TILE + kernel - 1

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: products - 1], count, increasing=True), np.eye(count)[-1]])

    inputs = np.linalg.inv(powers(products)).T.round(12)
    scale = np.array([[row[row != 0][-1]] for row in inputs])  # a factor of one saves a multiplication
    return [(inputs / scale).round(9), powers(TILE), powers(kernel) * scale]


class _Code:
    """Writes LLVM's instructions for vectors of floats. Where it takes an integer, that may be Python's own."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def plus(self, start: Any, count: Any, stride: Any = 1) -> Any:
        start, count, stride = (_INT64(n) if isinstance(n, int) else n for n in (start, count, stride))
        return self.builder.add(start, self.builder.mul(count, stride))

    def is_less(self, one: Any, other: Any) -> Any:
        return self.builder.icmp_signed("<", self.plus(one, 0), self.plus(other, 0))

    def when_equal(self, value: Any, number: int) -> Any:
        return self.builder.if_then(self.builder.icmp_signed("==", value, _INT64(number)))

    def pointer(self, address: Any, offset: Any = 0, kind: ir.Type = _VECTOR) -> Any:
        first = self.builder.inttoptr(self.plus(0, address, 4), _FLOAT.as_pointer())
        return self.builder.bitcast(self.builder.gep(first, [self.plus(offset, 0)]), kind.as_pointer())

    def call(self, name: str, result: ir.Type, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), arguments)

    def repeated(self, value: Any) -> Any:
        first = self.builder.insert_element(ir.VectorType(value.type, _LANES)(None), value, _INT32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT32, _LANES)(None))

    def add_product(self, total: Any, one: Any, other: Any) -> Any:
        return self.call(f"fmuladd.v{_LANES}f32", _VECTOR, one, other, total)

    def load(self, pointer: Any, lanes: Any = None) -> Any:
        if lanes is None:
            return self.builder.load(pointer, align=4)
        return self.call(f"masked.load.v{_LANES}f32.p0", _VECTOR, pointer, _INT32(4), self._mask(lanes), _VECTOR(None))

    def store(self, value: Any, pointer: Any, lanes: Any = _LANES) -> None:
        """Without AVX-512, a masked store is slow on AMD's processors, so it is kept for where it is needed."""
        if isinstance(lanes, int):
            self.builder.store(value, pointer, align=4)
            return
        with self.builder.if_else(self.is_less(lanes, _LANES)) as (part, whole):
            with part:
                self.call(f"masked.store.v{_LANES}f32.p0", ir.VoidType(), value, pointer, _INT32(4), self._mask(lanes))
            with whole:
                self.store(value, pointer)

    def transform(self, matrix: np.ndarray, read: Callable[..., Any], write: Callable[..., None]) -> None:
        """Apply a matrix along both axes of a tile, whose cells are read and written by row and column."""
        results, sources = matrix.shape
        between = cgutils.alloca_once(self.builder, _VECTOR, results * sources)
        with cgutils.for_range(self.builder, _INT64(sources)) as row:
            for j, value in enumerate(self._times(matrix, [read(row.index, j) for j in range(sources)])):
                self.store(value, self.builder.gep(between, [self.plus(row.index, j, sources)]))
        with cgutils.for_range(self.builder, _INT64(results)) as column:
            places = [self.builder.gep(between, [self.plus(i, column.index, sources)]) for i in range(sources)]
            for i, value in enumerate(self._times(matrix, list(map(self.load, places)))):
                write(i, column.index, value)

    def _times(self, matrix: np.ndarray, values: Sequence[Any]) -> list[Any]:
        totals = []
        for row in matrix.tolist():
            first, *others = sorted(np.flatnonzero(row).tolist(), key=(np.array(row) != 1).item)
            totals.append(self.builder.fmul(values[first], _VECTOR([row[first]] * _LANES)))
            for j in others:
                totals[-1] = self.add_product(totals[-1], values[j], _VECTOR([row[j]] * _LANES))
        return totals

    def _mask(self, lanes: Any) -> Any:
        numbers = ir.VectorType(_INT32, _LANES)(list(range(_LANES)))
        return self.builder.icmp_signed("<", numbers, self.repeated(self.builder.trunc(lanes, _INT32)))


class _Tile(_Code):
    """One vector of the channels of the tile at a `row` and `column` of the padded `image`."""

    def __init__(self, builder: ir.IRBuilder, images: Any, place: Any) -> None:
        super().__init__(builder)
        self.images, unpacked = Images(*cgutils.unpack_tuple(builder, images)), cgutils.unpack_tuple(builder, place)
        self.side, self.image, self.row, self.column, self.lanes, self.products, self.bias = unpacked

    def spread(self, matrix: np.ndarray) -> None:
        zeros = cgutils.alloca_once_value(self.builder, _VECTOR(None))

        def read(i: Any, j: int) -> Any:
            is_inside, cell = self._cell(i, j, looks_ahead=j < TILE)
            return self.load(self.builder.select(is_inside, cell, zeros), self.lanes)

        self.transform(matrix, read, lambda i, j, value: self.store(value, self._product(i, j)))

    def gather(self, matrix: np.ndarray) -> None:
        """The transpose of `spread`. Tiles come in order, so the first to reach a cell starts it from the bias."""
        b, overlap = self.builder, matrix.shape[1] - TILE

        def write(i: int, j: Any, value: Any) -> None:
            is_inside, cell = self._cell(i, j, looks_ahead=i >= overlap)
            with b.if_then(is_inside):
                start = self.pointer(self.bias)
                for index, first in ((i, self.row), (j, self.column)) if overlap > 0 else ():
                    start = b.select(b.and_(self.is_less(index, overlap), self.is_less(0, first)), cell, start)
                self.store(b.fadd(value, self.load(start, self.lanes)), cell, self.lanes)

        self.transform(matrix.T, lambda i, j: self.load(self._product(i, j)), write)

    def _cell(self, i: Any, j: Any, looks_ahead: bool) -> tuple[Any, Any]:
        b, images = self.builder, self.images
        i, j = self.plus(b.sub(self.row, images.top), i), self.plus(b.sub(self.column, images.left), j)
        offset = self.plus(0, self.plus(j, i, images.columns), images.channels)
        if looks_ahead:  # the processor does not foresee the next row of tiles by itself
            below = self.pointer(self.image, self.plus(offset, b.mul(images.columns, images.channels), TILE))
            self.call("prefetch.p0", ir.VoidType(), below, _INT32(0), _INT32(2), _INT32(1))
        is_inside = b.and_(b.icmp_unsigned("<", i, images.rows), b.icmp_unsigned("<", j, images.columns))
        return is_inside, self.pointer(self.image, offset)

    def _product(self, i: Any, j: Any) -> Any:
        return self.pointer(self.products, self.plus(0, self.plus(j, i, self.side), self.images.plane))


@intrinsic
def _move_tile(_: Any, images: Any, place: Any) -> Any:
    def write_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[Any]) -> None:
        tile = _Tile(builder, *arguments)
        for matrix in chain(*map(_matrices, KERNELS)):
            with (
                tile.when_equal(tile.side, matrix.shape[0]),
                tile.when_equal(tile.images.span, matrix.shape[1]),
                builder.if_else(tile.is_less(0, tile.bias)) as (gathering, spreading),
            ):
                with gathering:
                    tile.gather(matrix)
                with spreading:
                    tile.spread(matrix)

    return numba.void(images, place), write_code


@intrinsic
def _multiply_block(_: Any, left: Any, right: Any, result: Any, sizes: Any, adds: Any) -> Any:
    def write_code(context: Any, b: ir.IRBuilder, signature: Any, arguments: Sequence[Any]) -> None:
        code, (*tuples, adds) = _Code(b), arguments
        (left, left_row, left_step), (right, right_step), (result, result_row), (rows, steps, vectors) = (
            cgutils.unpack_tuple(b, packed) for packed in tuples
        )
        for count in range(1, _MOST_VECTORS + 1):
            with code.when_equal(vectors, count):
                lanes = range(0, count * _LANES, _LANES)
                sums = [[cgutils.alloca_once_value(b, _VECTOR(None)) for _ in lanes] for _ in range(_ROWS)]
                with cgutils.for_range(b, steps) as step:
                    factors = [code.load(code.pointer(right, code.plus(j, step.index, right_step))) for j in lanes]
                    for i, totals in enumerate(sums):
                        offset = code.plus(b.mul(step.index, left_step), i, left_row)
                        value = code.repeated(b.load(code.pointer(left, offset, _FLOAT)))
                        for total, factor in zip(totals, factors, strict=True):
                            b.store(code.add_product(b.load(total), value, factor), total)
                for i, totals in enumerate(sums):
                    with b.if_then(code.is_less(i, rows)):
                        places = [code.pointer(result, code.plus(j, i, result_row)) for j in lanes]
                        with b.if_then(adds):
                            for total, place in zip(totals, places, strict=True):
                                b.store(b.fadd(b.load(total), code.load(place)), total)
                        for total, place in zip(totals, places, strict=True):
                            code.store(b.load(total), place)

    return numba.void(left, right, result, sizes, numba.boolean), write_code


@_compiled
def _multiply(left: Any, right: Any, result: Any, rows: int, steps: int, columns: int, adds: bool) -> None:
    """Each matrix is an address and its strides. It reads `left` up to a block past its last row."""
    column = 0
    while column < columns:
        vectors = -((column - columns) // _LANES)
        vectors = 2 if vectors == _MOST_VECTORS + 1 else min(vectors, _MOST_VECTORS)  # one alone is slower
        for row in range(0, rows, _ROWS):
            _multiply_block(
                (left[0] + row * left[1], left[1], left[2]),
                (right[0] + column, right[1]),
                (result[0] + row * result[1] + column, result[1]),
                (rows - row, steps, vectors),
                adds,
            )
        column += vectors * _LANES


@_compiled
def _move(images: Images, tiling: Tiling, first: int, tiles: int, bias: int) -> None:
    """Transform cells into products or, given the address of a `bias`, products back into cells."""
    for level in range(tiling.depth):
        sample, within = divmod(first, tiling.rows * tiling.columns)
        row, column = divmod(within, tiling.columns)
        for tile in range(tiles):
            image = images.address + (sample * tiling.depth + level) * images.rows * images.columns * images.channels
            products = images.products + (level * tiles + tile) * images.width
            for lane in range(0, images.channels, _LANES):
                lanes, start = images.channels - lane, bias + lane if bias else bias
                place = (tiling.side, image + lane, row * TILE, column * TILE, lanes, products + lane, start)
                _move_tile(images, place)
            column += 1
            if column == tiling.columns:
                row, column = row + 1, 0
            if row == tiling.rows:
                sample, row = sample + 1, 0


@_compiled
def _multiply_products(source: Images, other: Images, weights: Images, tiling: Tiling, tiles: int, done: int) -> None:
    """Multiply into the products of `other` or, given how many tiles are `done`, add to those of the `weights`."""
    sources, others, middle = source.channels // tiling.groups, weights.channels, tiling.taps // 2
    for product in range(tiling.side**2):
        for turn in range(tiling.taps):
            tap = (middle + turn) % tiling.taps  # the middle one first, which reaches every level
            shift = (tap - middle) * (tiles if other.span == TILE else -tiles)
            rows = max(0, tiling.depth * tiles - abs(shift))
            for group in range(tiling.groups):
                left = source.products + product * source.plane + max(shift, 0) * source.width + group * sources
                right = other.products + product * other.plane + max(-shift, 0) * other.width + group * others
                matrix = weights.products + product * weights.plane
                matrix += (tap * source.channels + group * sources) * weights.width
                if done < 0:
                    sizes = (rows, sources, others, turn > 0)
                    _multiply((left, source.width, 1), (matrix, weights.width), (right, other.width), *sizes)
                else:
                    sizes = (sources, rows, others, done > 0)
                    _multiply((left, 1, source.width), (right, other.width), (matrix, weights.width), *sizes)


@_compiled
def _do(work: ThreadWork) -> None:
    source, weights, target, partner, gradient, tiling, bias = work
    zero: Any = np.int64(0)  # a literal would have the callee compiled once more
    kernels = Tiling(tiling.side, zero + 1, zero + 1, tiling.taps, zero, zero, zero, zero)
    if target.address:
        _move(weights, kernels, zero, source.channels, zero)
    total = tiling.samples * tiling.rows * tiling.columns
    for first in range(0, total, tiling.at_once):
        tiles = min(tiling.at_once, total - first)
        _move(source, tiling, first, tiles, zero)
        if target.address:
            _multiply_products(source, target, weights, tiling, tiles, zero - 1)
            _move(target, tiling, first, tiles, bias)
        if gradient.address:
            _move(partner, tiling, first, tiles, zero)
            _multiply_products(source, partner, gradient, tiling, tiles, first)
    if gradient.address:
        _move(gradient, kernels, zero, source.channels, bias)


@intrinsic
def _take_work(_: Any, table: Any) -> Any:
    """Take the last `ThreadWork` from a table that starts with their count. Return that count and the work."""
    images, tiling = Images._make([0] * len(Images._fields)), Tiling._make([0] * len(Tiling._fields))
    work = numba.typeof(ThreadWork(images, images, images, images, images, tiling, 0))

    def write_code(context: Any, b: ir.IRBuilder, signature: Any, arguments: Sequence[Any]) -> Any:
        left = b.atomic_rmw("sub", arguments[0], _INT64(1), "monotonic")
        index = b.select(b.icmp_signed(">", left, _INT64(0)), b.sub(left, _INT64(1)), _INT64(0))
        shares = b.bitcast(b.gep(arguments[0], [_INT64(1)]), context.get_value_type(work).as_pointer())
        return context.make_tuple(b, signature.return_type, [left, b.load(b.gep(shares, [index]))])

    return numba.types.Tuple([numba.int64, work])(table), write_code


def _work(table: Any) -> None:
    left, work = _take_work(table)
    while left > 0:
        _do(work)
        left, work = _take_work(table)


@functools.cache
def _compiled_work() -> Any:
    # This names the cache's files, or a race or a failed write could leave the code of another processor or version.
    made_from = Path(__file__).read_bytes() + f"{numba.__version__} {_FEATURES}".encode()
    _work.__qualname__ = f"work_{zlib.crc32(made_from):x}"
    signature = numba.void(numba.types.CPointer(numba.int64))
    try:
        return numba.cfunc(signature, cache=True, error_model="numpy", _nrt=False)(_work)
    except Exception:  # the cache is damaged, or has nowhere to go; any other error comes again
        return numba.cfunc(signature, error_model="numpy", _nrt=False)(_work)
