"""What Vivado cannot tell from the ports' names, as attributes. Other tools ignore them."""

import re

from amaranet.hw.config import BURST_WORDS, Config

_TOP = re.compile(r"^module amaranet\(.*?^endmodule", re.MULTILINE | re.DOTALL)
_PORT = re.compile(r"^  (?:input|output) (?:\S+ )?(\w+);", re.MULTILINE)
# Vivado would take a master to have two bursts of 256 beats in flight, and size the interconnect for that.
_MASTER = f"MAX_BURST_LENGTH {BURST_WORDS}, NUM_READ_OUTSTANDING 16, NUM_WRITE_OUTSTANDING 16, SUPPORTS_NARROW_BURST 0"


def describe_interfaces(verilog: str, config: Config) -> str:
    buses = ":".join([*config.master_ports, "s_axi"])
    ports = {
        "aclk": ("xilinx.com:signal:clock:1.0 aclk CLK", f"ASSOCIATED_BUSIF {buses}, ASSOCIATED_RESET aresetn"),
        "aresetn": ("xilinx.com:signal:reset:1.0 aresetn RST", "POLARITY ACTIVE_LOW"),
        "irq": ("xilinx.com:signal:interrupt:1.0 irq INTERRUPT", "SENSITIVITY LEVEL_HIGH"),
        **{f"{bus}_awaddr": ("", _MASTER) for bus in config.master_ports},
    }

    def annotate(port: re.Match[str]) -> str:
        attributes = zip(("X_INTERFACE_INFO", "X_INTERFACE_PARAMETER"), ports.get(port[1], ("", "")), strict=True)
        return "".join(f'  (* {name} = "{value}" *)\n' for name, value in attributes if value) + port[0]

    return _TOP.sub(lambda top: _PORT.sub(annotate, top[0]), verilog)
