"""A GTKWave save file: the signals that matter, in the order that data flows."""

import io
import math
from pathlib import Path

from vcd.gtkw import GTKWSave

from amaranet.files import write_bytes
from amaranet.hw.commands import Queue
from amaranet.sim.signals import NAME_SUFFIX, Signals, text_width
from amaranet.sim.watched_device import CLOCK_NS, LABEL_BYTES

_BENCH = "TOP.bench."
_VIEW_CYCLES = 60
_ENUMERATION = 1 << 32
"""GTKWave's flag for showing a value by its name, which pyvcd does not know."""
_WORDS_OF_VALUES = ("data", "requantised", "values", "addr")

_POST = "datapath.post_processor."
# Whether a group starts open, and the scopes and names of its signals.
_GROUPS: dict[str, tuple[bool, dict[str, str]]] = {
    "Supervisor": (True, {"supervisor.": "fsm_state fault_cause", "counters.": "activity", "": "irq"}),
    **{
        f"Sequencer: {name} queue": (
            name == "compute",
            {f"sequencer.{name}_queue.": "fsm_state issued command__payload_opcode awaited"},
        )
        for name in (queue.name.lower() for queue in Queue)
    },
    "AXI read": (
        False,
        {"": " ".join(f"m_axi_{n}" for n in "arvalid arready araddr arlen rvalid rready rdata".split())},
    ),
    "WeightsCache": (
        False,
        {"datapath.weights_cache.": "load_weights__valid load_weights__address row constants__row"},
    ),
    "WindowWalker": (True, {"datapath.window_walker.": "opcode stepping ends_sum weights_row"}),
    "ImageCache: loads and reads": (
        False,
        {
            "datapath.image_cache.": "load__valid load__ready load__address load__data fetch__enables fetch__addresses__0"
        },
    ),
    "ProcessingElement 0": (True, {"datapath.array.processing_element_0.": "valid first accumulator_0"}),
    "PostProcessor": (True, {_POST: "current_post_destination current_post_rounding take requantised completed"}),
    "OutputCache": (False, {f"{_POST}output_cache.": "valid accumulate keep sums__0 biases__0 totals__0"}),
    "TableUnit": (False, {f"{_POST}table_unit.": "valid add values residuals results"}),
    "GPoolCache": (False, {f"{_POST}gpool_cache.": "valid first row values sums__0"}),
    "ImageCache: results": (True, {"datapath.image_cache.": "write_back__valid write_back__address write_back__data"}),
    "AXI write": (
        True,
        {"": " ".join(f"m_axi_{n}" for n in "awvalid awready awaddr wvalid wready wdata bvalid".split())},
    ),
}


class _Save(GTKWSave):
    def trace_words(self, name: str, alias: str) -> None:
        self._flags = -1
        print(f"@{_ENUMERATION | 0x28:x}\n+{{{alias}}} {name}", file=self.file)


def grouped_signals() -> dict[str, list[str]]:
    return {
        title: [scope + name for scope, names in scopes.items() for name in names.split()]
        for title, (_, scopes) in _GROUPS.items()
    }


def write_save_file(wave: Path, signals: Signals, focus: int, first: int) -> Path:
    """Beside `wave`. It opens with the marker on the cycle `focus`, and shows none before `first`."""
    path, text = wave.with_suffix(".gtkw"), io.StringIO()
    save = _Save(text)
    if str(wave.absolute()).isprintable():
        save.dumpfile(str(wave))
        save.savefile(str(path))
    save.timestart(max(first, focus - _VIEW_CYCLES * 2 // 3) * CLOCK_NS)
    save.size(1600, 1000)
    save.zoom_markers(-math.log2(_VIEW_CYCLES * CLOCK_NS / 6), focus * CLOCK_NS)
    save.sst_expanded(False)
    save.trace(f"{_BENCH}aclk")
    save.trace(f"{_BENCH}cycle[63:0]", alias="cycle", datafmt="dec")
    save.trace(f"{_BENCH}layer[{8 * LABEL_BYTES - 1}:0]", alias="layer", datafmt="ascii")
    for title, paths in grouped_signals().items():
        with save.group(title, closed=not _GROUPS[title][0]):
            # Verilog of the user's own may lack some.
            for each in filter(signals.width, paths):
                _trace(save, signals, each, wave.suffix.lower() == ".vcd")
    write_bytes(path, text.getvalue().encode(errors="surrogateescape"))
    return path


def _trace(save: _Save, signals: Signals, path: str, as_text: bool) -> None:
    name, width, words = f"{_BENCH}accelerator.{path}", signals.width(path) or 1, signals.words(path)
    alias = path.rpartition(".")[2].replace("__", "_").removeprefix("fsm_").removeprefix("current_post_")
    bits = f"[{width - 1}:0]" if width > 1 else ""
    if words and as_text:
        save.trace(f"{name}{NAME_SUFFIX}[{text_width(words) - 1}:0]", alias=alias, datafmt="ascii")
    elif words:
        save.trace_words(f"{name}{NAME_SUFFIX}{bits}", alias)
    elif alias.endswith((*_WORDS_OF_VALUES, "residuals", "results")):
        save.trace(name + bits, alias=alias, datafmt="hex")
    else:
        kind = "signed" if width == 32 else "bin" if alias.endswith(("awaited", "enables")) else "dec"
        save.trace(name + bits, alias=alias, datafmt=kind)
