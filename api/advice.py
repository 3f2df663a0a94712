"""Why a layer takes as long as it does, and what would help."""

from amaranet.reporting import Report

_WORTH_A_MENTION = 0.05
_STALLS = {
    "wait_image": "waiting for its input from DRAM; a larger image_cache_bytes or a faster memory would help",
    "wait_parameters": "waiting for weights, which it uses too few times to hide; --batch shares them among frames",
    "wait_pipeline": "waiting for the results of the layer before; fewer strips would help",
    "wait_store": "waiting for its output to reach DRAM; a faster memory would help",
    "wait_post": "waiting for post-processing, as its sums are short; a larger bus_bytes gives that more lanes",
    "wait_command": "waiting for commands, as its tiles are small; larger caches or a lower latency would help",
    "finishing": "storing the last results",
}


def advise(report: Report, milliseconds: float) -> list[str]:
    """A paragraph for each layer that takes longer than this a frame, slowest first."""
    cycles_a_millisecond = report["clock_mhz"] * 1000 * report["frames"]
    found = []
    for layer in report["layers"]:
        if layer["placement"] == "accelerator":
            activity = layer["activity"] or layer["predicted_activity"]
            if (cycles := sum(activity.values())) > milliseconds * cycles_a_millisecond:
                kind = "" if layer["activity"] else " (predicted)"
                heading = f"{layer['name']}: {cycles / cycles_a_millisecond:.3g} ms{kind}"
                causes = _causes(layer["macs"] / report["macs_per_cycle"], activity)
                lines = [
                    f"  {share / cycles:4.0%} {why}" for share, why in causes if share >= _WORTH_A_MENTION * cycles
                ]
                found.append((cycles, "\n".join([heading, *lines])))
    return [text for _, text in sorted(found, key=lambda pair: -pair[0])]


def _causes(full_cycles: float, activity: dict[str, int]) -> list[tuple[float, str]]:
    idle_lanes = (
        "with lanes idle: it is depthwise, or its channels are no multiple of the array's lanes"
        if full_cycles
        else "pooling or moving values, a word of channels a cycle; a larger bus_bytes would help"
    )
    causes = [
        (full_cycles, "multiplying at the full rate; only a larger array or a smaller layer would help"),
        (activity["active"] - full_cycles, idle_lanes),
        *((activity[name], why) for name, why in _STALLS.items()),
    ]
    return sorted(causes, reverse=True)
