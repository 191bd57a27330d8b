"""NumPy's `PCG64(SeedSequence(...))` as kernels, so that compiled code can read it at any offset.

The state follows s' = A s + c modulo 2^128. Call d = s' - s the stride. After n steps the state is s + G(n) d,
where G(n) = 1 + A + ... + A^(n - 1), and the stride is A^n d. So each output can be computed independently.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.compiled import kernel

Wide = tuple[Any, Any]
"""A 128-bit number, as its high and low halves."""
Generator = tuple[Wide, Wide]
"""A state and its stride."""

_A = 0x2360ED051FC65DA44385DF649FCCF645
_RADIX = 256

_ZERO, _ONE, _HALF, _LOW_HALF = np.array([0, 1, 32, 2**32 - 1], np.uint64)
_A_LESS_ONE = tuple(np.array(divmod(_A - 1, 2**64), np.uint64))


def _jumps() -> NDArray[np.uint64]:
    """The jump table. At [place, :, digit]: the high and low halves of G(n) and of A^n, for n = digit * 256^place."""
    jumps = []
    unit_sum, unit_power = 1, _A
    for _ in range(8):
        total, power = 0, 1
        for _ in range(_RADIX):
            jumps.append((*divmod(total, 2**64), *divmod(power, 2**64)))
            total, power = (total + power * unit_sum) % 2**128, power * unit_power % 2**128
        unit_sum, unit_power = total, power
    return np.array(jumps, np.uint64).reshape(8, _RADIX, 4).transpose(0, 2, 1).copy()


_JUMPS = _jumps()


# SeedSequence uses a new multiplier for each hash. The first nine here are for generating the state, and the rest are
# for mixing in the entropy. All the constants below are NumPy's.
_MULTIPLIERS = np.array(
    [0x8B51F9DD * 0x58F38DED**n % 2**32 for n in range(9)] + [0x43B0D7E5 * 0x931E8875**n % 2**32 for n in range(256)]
)


@kernel
def seeded(entropy: bytes) -> Generator:
    """The generator for a 16-byte little-endian seed, followed by a spawn key of up to 59 one-byte entries."""
    pool = np.empty(4, np.int64)
    for i in range(4):
        word = entropy[4 * i] | entropy[4 * i + 1] << 8 | entropy[4 * i + 2] << 16 | entropy[4 * i + 3] << 24
        pool[i] = _hashed(word, 9 + i)
    hashes = 9 + len(pool)
    for source in range(len(entropy) - 12):
        for i in range(4):
            if i != source:
                value = pool[source] if source < 4 else np.int64(entropy[source + 12])
                mixed = (0xCA01F9DD * pool[i] - 0x4973F715 * _hashed(value, hashes)) & 0xFFFFFFFF
                pool[i], hashes = mixed ^ mixed >> 16, hashes + 1

    state = sequence = (_ZERO, _ZERO)
    for i in range(0, 8, 2):
        half = np.uint64(_hashed(pool[i % 4], i) | _hashed(pool[i % 4 + 1], i + 1) << 32)
        state, sequence = (state[1], sequence[0]), (sequence[1], half)
    increment = _multiply_add((_ZERO, _ONE + _ONE), sequence, (_ZERO, _ONE))
    state = _multiply_add((_ZERO, _ONE), state, increment)
    return state, _multiply_add(_A_LESS_ONE, state, increment)


@kernel
def _hashed(value: Any, number: int) -> Any:
    value = (value ^ _MULTIPLIERS[number]) * _MULTIPLIERS[number + 1] & 0xFFFFFFFF
    return value ^ value >> 16


@kernel
def fill_bits(origin: Generator, rows: NDArray[np.int64], width: int, start: int, bits: NDArray[np.uint64]) -> None:
    """Fills `bits` with the outputs of `rows`, where row r has the outputs [r * width, (r + 1) * width).

    The rows' outputs count as one flat sequence, and `start` is the offset in it of `bits[0]`.
    """
    row, column = divmod(start, width)
    generator, steps_taken, filled = origin, 0, 0
    sums = _JUMPS[0]
    while filled < len(bits):
        steps = rows[row] * width + column + 2  # Seeding ends with a step, and each output begins with one.
        if steps < steps_taken:
            generator, steps_taken = origin, 0
        generator, steps_taken = _advanced(generator, steps - steps_taken), steps
        state, stride = generator
        count = min(width - column, len(bits) - filled, _RADIX)
        for i in range(count):
            high, low = _multiply_add((sums[0, i], sums[1, i]), stride, state)
            folded, turn = high ^ low, high >> np.uint64(58)
            bits[np.uint64(filled + i)] = folded >> turn | folded << (-turn & np.uint64(63))
        filled, column = filled + count, column + count
        if column == width:
            row, column = row + 1, 0


@kernel
def _advanced(generator: Generator, steps: int) -> Generator:
    state, stride = generator
    jumps, place = _JUMPS, 0
    while steps:
        digit = steps & (_RADIX - 1)
        state = _multiply_add((jumps[place, 0, digit], jumps[place, 1, digit]), stride, state)
        stride = _multiply_add((jumps[place, 2, digit], jumps[place, 3, digit]), stride, (_ZERO, _ZERO))
        steps, place = steps // _RADIX, place + 1
    return state, stride


@kernel
def _multiply_add(a: Wide, b: Wide, c: Wide) -> Wide:
    """a * b + c modulo 2^128. The low halves are multiplied in 32-bit parts, which the compiler can vectorise."""
    a1, a0, b1, b0 = a[1] >> _HALF, a[1] & _LOW_HALF, b[1] >> _HALF, b[1] & _LOW_HALF
    bottom = a0 * b0 + (c[1] & _LOW_HALF)
    across = a1 * b0 + (bottom >> _HALF) + (c[1] >> _HALF)
    middle = a0 * b1 + (across & _LOW_HALF)
    high = a1 * b1 + (across >> _HALF) + (middle >> _HALF) + a[0] * b[1] + a[1] * b[0] + c[0]
    return high, middle << _HALF | bottom & _LOW_HALF
