"""The options of `compile` and `run`. The Python functions take them as keywords, and the command line as flags.

This package imports NumPy only when it reads a value, so that `--help` is quick.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, get_type_hints

from amaranet.jobs.options import groups

if TYPE_CHECKING:
    from amaranet.hw.memory_timing import MemoryTiming


@dataclass(frozen=True, init=False)
class Options:
    """Made from keywords, such as `Options(batch=2)`, and read by group, as `options.scheduling.batch`."""

    model: groups.ModelOptions
    state: groups.StateOptions
    quantisation: groups.QuantisationOptions
    preprocessing: groups.PreprocessingOptions
    answers: groups.AnswerOptions
    decoding: groups.DecodingOptions
    naming: groups.NamingOptions
    camera: groups.CameraOptions
    input: groups.InputOptions
    arrays: groups.ArrayOptions
    output: groups.OutputOptions
    hardware: groups.HardwareOptions
    scheduling: groups.SchedulingOptions
    memory: groups.MemoryOptions
    stalls: groups.StallOptions

    keywords: ClassVar[list[str]]

    def __init__(self, **keywords: Any) -> None:
        from amaranet.base.arguments import check_keywords

        check_keywords("Options", keywords, self.keywords)
        for name, group in _GROUPS.items():
            object.__setattr__(self, name, group(**{key: keywords[key] for key in group.declared() if key in keywords}))
        self.memory_timing()

    def given(self) -> dict[str, Any]:
        """The keywords that are not at their defaults."""
        return {key: value for name in _GROUPS for key, value in getattr(self, name).given().items()}

    def only(self, *keywords: str) -> "Options":
        return Options(**{key: value for key, value in self.given().items() if key in keywords})

    def changed(self, **keywords: Any) -> "Options":
        return Options(**self.given() | keywords)

    def with_memory(self, kind: str) -> "Options":
        """For a board or a device that has this kind, unless the options describe another."""
        return self if self.memory.given() else self.changed(memory_kind=kind)

    def memory_timing(self) -> "MemoryTiming":
        from amaranet.hw.memory_timing import MEMORY_KINDS

        given = self.memory.given()
        kind = given.pop("memory_kind", "standard") if given else self.hardware.memory_kind()
        changes = {name.removeprefix("memory_"): value for name, value in (given | self.stalls.given()).items()}
        return replace(MEMORY_KINDS[kind], **changes)


def options_in(*names: str) -> dict[str, groups.Option]:
    """The options of the groups that `Options` has under these names, by keyword."""
    return {key: declared for name in names for key, declared in _GROUPS[name].declared().items()}


_GROUPS: dict[str, type[groups.Group]] = {
    name: group for name, group in get_type_hints(Options).items() if name != "keywords"
}
Options.keywords = list(options_in(*_GROUPS))

RUNNING = options_in("camera", "input", "arrays", "output", "memory", "stalls")
"""The options that a program does not store."""
