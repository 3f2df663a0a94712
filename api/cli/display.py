"""What the commands print. Names from a model stay text: nothing here is read as markup or as terminal codes."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from amaranet.base.errors import printable
from amaranet.firmware.format.settings import Fidelity
from amaranet.jobs.lines import one_line, say
from amaranet.jobs.report import Report, advise

_MOST_NAMES = 4
NAME_WIDTH = 30
_LOG_WIDTH = 160


def show_table(headings: list[str], rows: list[list[str]], *, text_columns: int) -> None:
    """The first `text_columns` go to the left, and the figures after them to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        is_text = index < text_columns
        table.add_column(one_line(heading), justify="left" if is_text else "right", no_wrap=not is_text)
    for row in rows:
        table.add_row(*map(one_line, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    console.print(table)


def shortened(name: str) -> str:
    return name if len(name) <= NAME_WIDTH else "..." + name[3 - NAME_WIDTH :]


def show_report(report: Report, advice: float | None) -> None:
    measured = report["cycles"] is not None
    key = "cycles" if measured else "predicted_cycles"
    working = [layer for layer in report["layers"] if layer.get(key)]
    rows = [
        [
            shortened(layer["name"]),
            layer["op"],
            f"{layer[key]:,}",
            f"{layer['macs'] / layer[key] / report['macs_per_cycle']:.0%}" if layer["macs"] else "",
            *(f"{layer[f'dram_{way}_bytes']:,}" for way in ("read", "write")),
        ]
        for layer in working
    ]
    if rows:
        cycles = "cycles" if measured else "predicted cycles"
        show_table(["layer", "op", cycles, "utilisation", "bytes read", "written"], rows, text_columns=2)
    if free := sum(layer["placement"] == "accelerator" for layer in report["layers"]) - len(working):
        say(f"Fused into those, or done by addressing: {free} more.")
    show_host_nodes(report)
    say()
    if not report["predicted_cycles"]:
        took = 1000 * (report["host_seconds"] or 0) / report["frames"]
        say(f"Nothing in this model runs on the accelerator. The host took {took:,.3g} ms a frame on this machine.")
    elif measured:
        _show_measurement(report)
    else:
        say("NumPy alone: no RTL was simulated.")
        show_prediction(report)
    show_fidelity(report["fidelity"])
    show_advice(report, advice)


def _show_measurement(report: Report) -> None:
    frames = f" for {report['frames']} frames" if report["frames"] > 1 else ""
    verdict = "bit-exact with" if report["bit_exact"] else "DIFFERENT FROM"
    say(f"RTL ({one_line(report['config'])}, {report['backend']}): {verdict} the NumPy reference.")
    usage = f"{report['utilisation']:.1%} of {report['macs_per_cycle']} MACs a cycle"
    cycles = f"{report['cycles']:,} cycles{frames}, {usage}"
    traffic = f"DRAM: {report['dram_read_bytes']:,} bytes read, {report['dram_write_bytes']:,} written."
    if report["backend"] != "device":
        _show_speed(report, report["cycles"], cycles)
        say(f"{traffic} Simulated in {report['sim_seconds']:.2f} s.")
        return
    count, clock = report["frames"], report["clock_mhz"]
    say(f"{cycles}: {report['cycles'] / clock / 1000 / count:,.3g} ms a frame at {clock:g} MHz.")
    if seconds := (report["device_seconds"] + report["host_seconds"]) / count:
        say(f"With the link and the host, a frame took {1000 * seconds:,.2f} ms: {1 / seconds:,.1f} frames a second.")
    say(traffic)


def show_prediction(report: Report) -> None:
    if cycles := report["predicted_cycles"]:
        usage = f"{report['macs'] / cycles / report['macs_per_cycle']:.1%} of {report['macs_per_cycle']} MACs a cycle"
        _show_speed(report, cycles, f"Predicted for {one_line(report['config'])}: {cycles:,} cycles, {usage}")


def _show_speed(report: Report, cycles: int, opening: str) -> None:
    """A rate is printed only with the host's time in it."""
    frames, host, clock = report["frames"], report["host_seconds"], f"{report['clock_mhz']:g} MHz"
    seconds = cycles / report["clock_mhz"] / 1e6
    if host == 0:
        say(f"{opening}: {frames / seconds:,.1f} frames a second at {clock}.")
        return
    say(f"{opening}: {1000 * seconds / frames:,.3g} ms a frame at {clock}.")
    share = f"with {report['host_macs'] / max(report['macs'] + report['host_macs'], 1):.2%} of the MACs"
    if host is None:
        say(f"The host's part, {share}, comes on top of that; `run` measures it.")
    else:
        say(
            f"The host's part, {share}, took {1000 * host / frames:,.3g} ms a frame on this machine: "
            f"{frames / (seconds + host):,.1f} frames a second in all."
        )


def show_fidelity(figures: dict[str, Any] | None) -> None:
    """`figures` are as a report has them."""
    if figures:
        mended = len(figures["corrections"])
        after = f", after {mended} correction{'s' * (mended > 1)} to plain int8" if mended else ""
        say(f"Fidelity: {Fidelity(**figures)}{after}.")


def show_host_nodes(report: Report) -> None:
    by_reason: dict[str, list[str]] = {}
    for layer in report["layers"]:
        if layer["placement"] == "host":
            by_reason.setdefault(layer["reason"], []).append(f"{layer['name']} ({layer['op']})")
    for reason, names in by_reason.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        say(one_line(f"On the host, outside these cycles: {', '.join(names[:_MOST_NAMES])}{more}; {reason}."))


def show_advice(report: Report, milliseconds: float | None) -> None:
    if milliseconds is not None:
        say()
        layers = [layer | {"name": one_line(layer["name"])} for layer in report["layers"]]
        say(
            "\n".join(advise(report | {"layers": layers}, milliseconds))
            or f"No layer takes more than {milliseconds:g} ms."
        )


def show_resources(report: dict[str, Any]) -> None:
    shown = {"blocks"}
    if blocks := report.get("blocks"):
        resources = list(next(iter(blocks.values())))
        columns = (Column(name, f"{report[name]:,g}", justify="right") for name in resources)
        table = Table(Column("block", "total"), *columns, box=box.SIMPLE, show_footer=True, pad_edge=False)
        for block, amounts in sorted(blocks.items(), key=lambda item: -item[1]["lut"]):
            table.add_row(block, *(f"{amount:,g}" if amount else "" for amount in amounts.values()))
        Console().print(table)
        shown.update(resources)
    for name, value in report.items():
        if name not in shown and value not in (None, []):
            print(printable(f"{name}: {_describe(name, value)}"))


def _describe(name: str, value: Any) -> str:
    if name == "longest_path":
        cells = ", ".join(f"{count} {kind}" for kind, count in value["cells"].items())
        return f"{value['levels']} levels of logic ({cells}), in {' -> '.join(value['blocks'])}"
    if name == "logic_ns":
        return f"{value:g} (an estimate: the cells' own delays on the slowest path, without routing)"
    return "".join(f"\n  {step}" for step in value) if isinstance(value, list) else str(value)
