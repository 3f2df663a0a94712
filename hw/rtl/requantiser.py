"""Requantisation of one lane: a 32 x 32 multiplication, a rounding shift and a clamp."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from amaranet.hw.rounding import Rounding
from amaranet.hw.rtl.pipeline import delay, register
from amaranet.hw.rtl.weights_cache import SHIFT_BITS

Limits = data.StructLayout({"zero_point": signed(8), "low": signed(8), "high": signed(8)})

_KEPT = 11
"""Ten bits hold any result that a zero point can bring into range; the eleventh is the half."""
_ONES = Const(-1, signed(64))


def clamp(value: Value, limits: data.View) -> Value:
    return Mux(value < limits.low, limits.low, Mux(value > limits.high, limits.high, value))[:8]


class Requantiser(wiring.Component):
    """`clamp(round(total * multiplier / 2**(shift + 1)) + zero_point)`, `LATENCY` cycles after `total`.

    `multiplier` and `shift` come a cycle before `total`. `valid[n]` enables the stage that a value enters `n` cycles
    after `total`. `rounding` and `limits` must hold while any value is inside.
    """

    LATENCY = 7

    def __init__(self) -> None:
        super().__init__(
            {
                "valid": In(self.LATENCY),
                "total": In(signed(32)),
                "multiplier": In(signed(32)),
                "shift": In(SHIFT_BITS),
                "rounding": In(Rounding),
                "limits": In(Limits),
                "result": Out(8),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shift = register(m, "held_shift", self.shift)
        twice = register(m, "twice", (self.rounding == Rounding.TWICE) & (shift >= 31))
        product = self._multiply(m, register(m, "held_multiplier", self.multiplier), twice)
        twice = delay(m, "twice", twice, 2)
        kept, inexact, negative = self._shift(m, product, delay(m, "shift", shift, 3), twice)

        floor, half = kept[1:].as_signed(), kept[0]
        tie_goes_up = Mux(self.rounding == Rounding.HALF_EVEN, floor[0], ~(delay(m, "late_twice", twice, 2) & negative))
        up = half & (inexact | tie_goes_up)
        rounded = register(m, "rounded", floor + self.limits.zero_point + up, self.valid[5])
        m.d.comb += self.result.eq(register(m, "clamped", clamp(rounded, self.limits), self.valid[6]))
        return m

    def _multiply(self, m: Module, multiplier: Value, twice: Value) -> Signal:
        """Three stages, from four products that each fit an 18 x 18 multiplier."""
        a_low, a_high = self.total[:16], self.total[16:].as_signed()
        b_low, b_high = multiplier[:16], multiplier[16:].as_signed()
        factors = {"low": (a_low, b_low), "left": (a_high, b_low), "right": (a_low, b_high), "high": (a_high, b_high)}
        low, left, right, high = (register(m, f"product_{n}", a * b, self.valid[0]) for n, (a, b) in factors.items())
        # The first of two roundings is a half added at bit 30 of the product.
        middle = register(m, "middle", left + right + (twice << 14), self.valid[1])
        outer = register(m, "outer", Cat(low, high), self.valid[1])
        return register(m, "product", Cat(outer[:16], (outer[16:] + middle)[:48]).as_signed(), self.valid[2])

    def _shift(self, m: Module, product: Value, shift: Value, twice: Value) -> tuple[Signal, Signal, Signal]:
        """Two stages, by bytes and then by bits: the kept bits, saturated; whether any below are set; the sign."""
        coarse = shift[3:] << 3
        negative = product[-1]
        below = Mux(twice, product & (_ONES << 31)[:64].as_signed(), product)
        magnitude = Mux(negative, ~product, product)
        wide = _KEPT + 7
        bytes_kept = register(m, "bytes_kept", (product >> coarse)[:wide].as_signed(), self.valid[3])
        bytes_inexact = register(m, "bytes_inexact", (below & ~(_ONES << coarse))[:64].any(), self.valid[3])
        bytes_overflow = register(m, "bytes_overflow", (magnitude[wide - 1 :] >> coarse).any(), self.valid[3])
        # Bit 30 and those below it are gone after the first of two roundings.
        counted = register(m, "counted", Mux(twice & (shift[3:] == 3), 0, ~(_ONES << shift[:3])[:7]), self.valid[3])
        fine = register(m, "fine", shift[:3], self.valid[3])
        negative = register(m, "negative", negative, self.valid[3])

        overflow = bytes_overflow | (Mux(negative, ~bytes_kept, bytes_kept)[_KEPT - 1 :] >> fine).any()
        extreme = Cat((~negative).replicate(_KEPT - 1), negative)
        return (
            register(m, "kept", Mux(overflow, extreme, (bytes_kept >> fine)[:_KEPT]), self.valid[4]),
            register(m, "inexact", bytes_inexact | (bytes_kept[:7] & counted).any(), self.valid[4]),
            register(m, "late_negative", negative, self.valid[4]),
        )
