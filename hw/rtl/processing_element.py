"""ProcessingElement: an output channel's multipliers, adder tree and accumulator."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from amaranet.hw.rtl.pipeline import register
from amaranet.hw.rtl.weights_cache import WEIGHT_BITS

PRODUCT_BITS = 16


def pack_weights(low: Value, high: Value) -> Value:
    """Weights are at least -255, so this fits the 25 bits of a DSP48's wider operand."""
    return ((high << PRODUCT_BITS) + low)[: PRODUCT_BITS + WEIGHT_BITS].as_signed()


def packed_product(weights: Value, activation: Value) -> Value:
    """A negative low product would borrow from the high one. Half its range, added here, keeps it positive."""
    return (weights * activation + (1 << PRODUCT_BITS - 1))[: 2 * PRODUCT_BITS]


def unpack_products(packed: Value) -> tuple[Value, Value]:
    return Cat(packed[: PRODUCT_BITS - 1], ~packed[PRODUCT_BITS - 1]).as_signed(), packed[PRODUCT_BITS:].as_signed()


class ProcessingElement(wiring.Component):
    """Sums `activations` times `weights` into an accumulator: for one output channel, or two that share multipliers.

    A step with `first` starts a new sum. The sum that includes a step is in `sums` `latency` cycles after it. There is
    no back-pressure. `valid` and `first` come late, at `latency - 1`, so that the array delays them only once.
    """

    def __init__(self, lanes: int, channels: int) -> None:
        self.latency = self.latency_for(lanes)
        super().__init__(
            {
                "activations": In(signed(8)).array(lanes),
                "weights": In(signed(WEIGHT_BITS)).array(channels, lanes),
                "valid": In(1),
                "first": In(1),
                "sums": Out(signed(32)).array(channels),
            }
        )

    @staticmethod
    def latency_for(lanes: int) -> int:
        return 1 + exact_log2(lanes) + 1

    def elaborate(self, platform: object) -> Module:
        m = Module()
        products = []
        for lane, (activation, *weights) in enumerate(zip(self.activations, *self.weights, strict=True)):
            if len(weights) == 2:
                packed = register(m, f"product_{lane}", packed_product(pack_weights(*weights), activation))
                products.append(unpack_products(packed))
            else:
                products.append((register(m, f"product_{lane}", (weights[0] * activation)[:PRODUCT_BITS].as_signed()),))

        for channel, terms in enumerate(zip(*products, strict=True)):
            while len(terms) > 1:
                pairs = enumerate(zip(terms[::2], terms[1::2], strict=True))
                terms = tuple(register(m, f"tree_{channel}_{len(terms) // 2}_{i}", a + b) for i, (a, b) in pairs)
            total = Signal(signed(32), name=f"accumulator_{channel}", reset_less=True)
            with m.If(self.valid):
                m.d.sync += total.eq(Mux(self.first, 0, total) + terms[0])
            m.d.comb += self.sums[channel].eq(total)
        return m
