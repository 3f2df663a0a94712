"""`amaranet.sweep`: the best hardware for some models on a board."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from amaranet.base.arguments import plain, public
from amaranet.base.errors import AmaranetWarning, HardwareError, InputError, blaming, spelling
from amaranet.base.file_guard import current_guard
from amaranet.base.workers import Job, open_job, open_workers
from amaranet.design_space.candidates import Candidate, describe, distinct, ranked, structure
from amaranet.design_space.outcome import Sweep
from amaranet.design_space.search import Search, Try
from amaranet.design_space.space import DesignSpace
from amaranet.design_space.trials import Depth, Trials, Verdict, Workload
from amaranet.hw.boards.catalogue import BUDGETS, find_board, preset_of
from amaranet.hw.config import KIB, Config
from amaranet.hw.config_file import load_config
from amaranet.ir.graph import Subgraph
from amaranet.jobs.compilation import start_with_task
from amaranet.jobs.execution import OnProgress
from amaranet.jobs.inputs import is_compiled, noise_frames
from amaranet.jobs.job_files import declare_files
from amaranet.jobs.model import NOISE, open_model
from amaranet.jobs.options import Options, options_in
from amaranet.vision.inputs.sources import read_frames

MOST_CANDIDATES = 10_000
_NOT_FOR_SWEEPS = {"schedule", "auto_spill", "dump_schedule", "dump_graph", *options_in("camera", "input", "output")}
_DOING = {"screen": ("Screening", 1), "predict": ("Compiling", 10), "simulate": ("Running the RTL", 100)}
"""With what each costs, roughly, for the progress bar."""


@public("sweep", Options)
def sweep(
    *models: object,
    board: str,
    input: Any = None,
    cores: int | None = None,
    share: float = 1.0,
    candidates: int = 32,
    confirm: int = 3,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> Sweep:
    """Seeks the configuration that runs a frame of each model in the fewest cycles, within `share` of the board.

    It compiles for at most `candidates`, and runs the best `confirm` on the RTL. `options` are Options', and apply to
    every model; `config` is where it starts, and gives the clock. docs/sweeps.md has the rest.
    """
    settings, share = Options(**options), plain("share", share, float)
    rules = {
        "sweep needs a model": bool(models),
        f"--share is {share:g}, but must be above 0 and at most 1": 0 < share <= 1,
        f"--candidates is {candidates}, but must be from 1 to {MOST_CANDIDATES:,}": (
            1 <= plain("candidates", candidates, int) <= MOST_CANDIDATES
        ),
        f"--confirm is {confirm}, but must be at least 0": plain("confirm", confirm, int) >= 0,
        **{f"{spelling(name)} cannot apply to a sweep": name not in _NOT_FOR_SWEEPS for name in settings.given()},
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise InputError(broken[0])
    declare_files(settings, *models, input)
    board = plain("board", board, str).lower()
    start, space = _space_of(board, settings, cores, share)
    settings = settings.with_memory(space.budget.memory_kind)

    with open_workers(jobs, cluster) as workers:
        workloads = tuple(_workload(model, input, settings.changed(config=start)) for model in models)
        shared = settings.only("optimise", "batch", *options_in("memory", "stalls"))
        with open_job(workers, Trials(workloads, shared)) as job:
            attempt = _attempts(job, len(workloads), 15 * candidates + 100 * min(confirm, candidates), progress)
            search = Search(space, attempt)
            search.run(start, candidates)
            if not search.candidates:
                raise InputError(search.refusals[0])
            best = search.best_first()
            chosen = distinct(best)[:confirm]
            confirmed = _confirmed(chosen, attempt)

    others = [other for other in dict.fromkeys([*best, *ranked(search.candidates)]) if other not in chosen]
    found = (*ranked(confirmed, on_rtl=True), *others)
    if (most := space.budget.memory_bytes) and found[0].memory_bytes > most:
        message = f"a program needs {found[0].memory_bytes / KIB:,.0f} KiB, but `build` gives the {board} {most // KIB}"
        warnings.warn(message, AmaranetWarning, stacklevel=3)
    names, first = (
        tuple(workload.name for workload in workloads),
        next((it for it in found if structure(it.config) == structure(start)), None),
    )
    counts = len(space.dropped), len(search.scores)
    return Sweep(
        board, names, settings.scheduling.batch, space.available, found, first, *counts, current_guard().inputs
    )


def _space_of(board: str, options: Options, cores: int | None, share: float) -> tuple[Config, DesignSpace]:
    design, budget, given = find_board(board), BUDGETS[board], options.hardware.config
    start = replace(load_config(given, cores) if given else preset_of(design, cores), name=f"swept-{board}")
    if start.cores > budget.cores:
        raise InputError(f"cores is {start.cores}, but the {board} has a memory port for {budget.cores}")
    start = budget.clocked(start)
    space = DesignSpace(budget, start, share)
    if not space.fits(start) and not space.shapes(1):
        raise InputError(f"no accelerator with cores = {start.cores} fits in {share:.0%} of the {board}")
    return start, space


def _workload(source: object, frames: Any, options: Options) -> Workload:
    if is_compiled(source):
        name = getattr(source, "name", source)
        raise InputError(f"{name}: is compiled for one configuration already; give the model's own file")
    model = open_model(source, options)
    frames = model.sample if frames is None else frames
    model, compilation = start_with_task(model, options, NOISE if frames is None else frames)
    with blaming(model.name):
        graph = compilation.graph
    if not any(isinstance(segment, Subgraph) for segment in graph.segments):
        raise InputError(f"{model.name}: nothing in it runs on the accelerator; `amaranet check` says why")
    if frames is None and graph.max_regions:
        message = f"{model.name} has no -i, so the RTL's cycles are for the regions that it finds in random values"
        warnings.warn(message, AmaranetWarning, stacklevel=4)
    read = noise_frames(graph.inputs) if frames is None else read_frames(frames, graph.inputs, model.preprocessing)
    return Workload(Path(model.name).name, graph, next(iter(read)).blobs)


def _attempts(job: Job, models: int, expected_cost: int, progress: OnProgress | None) -> Try:
    spent, tell = 0, progress or (lambda what, share: None)

    def attempt(depth: Depth, configs: Sequence[Config]) -> list[list[Verdict]]:
        nonlocal spent
        # Model by model, so that workers start on different simulators rather than wait for one build.
        items = [(depth, config, model) for model in range(models) for config in configs]
        what, cost = _DOING[depth][0], _DOING[depth][1] * len(configs)
        tell(what, min(spent / expected_cost, 1))
        verdicts = job.map(items, len(items), lambda share: tell(what, min((spent + share * cost) / expected_cost, 1)))
        spent += cost
        return [verdicts[index :: len(configs)] for index in range(len(configs))]

    return attempt


def _confirmed(candidates: Sequence[Candidate], attempt: Try) -> list[Candidate]:
    confirmed = []
    for candidate, verdicts in zip(
        candidates, attempt("simulate", [tried.config for tried in candidates]), strict=True
    ):
        if mismatch := next((verdict.mismatch for verdict in verdicts if verdict.mismatch), None):
            raise HardwareError(f"on {describe(candidate.config)}, {mismatch}")
        confirmed.append(replace(candidate, cycles=tuple(verdict.cycles for verdict in verdicts)))
    return confirmed
