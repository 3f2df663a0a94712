"""The largest models that the compiler takes. Past these it would run out of memory, so it refuses at once."""

from math import prod

from amaranet.errors import InputError

MAX_NODES = 20_000
MAX_TENSOR_VALUES = 1 << 27
MAX_WEIGHTS = 1 << 28

SIZE_LIMITS = {
    "nodes in a model": MAX_NODES,
    "values in one tensor": MAX_TENSOR_VALUES,
    "weights in a model": MAX_WEIGHTS,
}


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"the model has {count:,} {what}; the limit is {limit:,}")


def check_tensor(name: str, shape: tuple[int, ...]) -> None:
    if (count := prod(max(size, 1) for size in shape)) > MAX_TENSOR_VALUES:
        raise InputError(
            f"tensor '{name}' has {count:,} values ({shape_text(shape)}); the limit is {MAX_TENSOR_VALUES:,}"
        )


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(str(size) if size >= 0 else "?" for size in shape) or "a scalar"
