"""What a sweep gives, and the files that it becomes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tomli_w

from amaranet.files import PathLike, write_bytes
from amaranet.hw.config import Config
from amaranet.sweeping.candidates import Candidate, pareto_front


@dataclass(frozen=True, eq=False)
class Sweep:
    board: str
    models: tuple[str, ...]
    batch: int
    available: Mapping[str, int]
    """The part's resources, less the board's own design."""
    candidates: tuple[Candidate, ...]
    """All that were compiled for. The winner is first."""
    start: Candidate | None
    """The board's preset, or `config`, if it fits."""
    dropped: int
    screened: int

    @property
    def config(self) -> Config:
        """The winner's."""
        return self.candidates[0].config

    @property
    def front(self) -> list[Candidate]:
        return pareto_front(self.candidates)

    def milliseconds(self, cycles: tuple[int, ...]) -> float:
        """For a frame of each model."""
        return sum(cycles) / self.batch / self.config.clock_mhz / 1000

    def save(self, folder: PathLike) -> list[Path]:
        """Writes config.toml, report.json and, with the `plot` extra, pareto.png."""
        paths = [Path(folder, name) for name in ("config.toml", "report.json", "pareto.png")]
        write_bytes(paths[0], tomli_w.dumps(asdict(self.config)).encode())
        write_bytes(paths[1], json.dumps(self._report(), indent=2).encode() + b"\n")
        if not find_spec("matplotlib"):
            # One from an earlier sweep would mislead.
            paths.pop().unlink(missing_ok=True)
            return paths
        from amaranet.sweeping.plot import draw_front

        draw_front(self, paths[2])
        return paths

    def _report(self) -> dict[str, Any]:
        front = self.front
        rows = [
            {
                "config": asdict(each.config),
                "estimated_resources": each.estimated_resources,
                "estimated_share": each.size[0],
                "predicted_cycles": each.predicted_cycles,
                "cycles": each.cycles,
                "memory_bytes": each.memory_bytes,
                "on_front": each in front,
            }
            for each in self.candidates
        ]
        names = ("board", "models", "batch", "available", "dropped", "screened")
        return {name: getattr(self, name) for name in names} | {"candidates": rows}
