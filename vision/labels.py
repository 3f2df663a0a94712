"""Files of class names."""

import json
import re
import unicodedata
from pathlib import Path

from amaranet.errors import InputError
from amaranet.files import read_text

MOST_BYTES = 16 * 2**20

_NUMBERED = re.compile(r"(\d{1,9})\s*[\s:,;]\s*(\S.*)")
_WORDNET_ID = re.compile(r"^n\d{8}[\s:,;]+(?=\S)")


def read_labels(path: Path) -> tuple[str, ...]:
    """The class names, in order: a name a line, numbered or not, or a JSON list or table."""
    path = Path(path)
    if path.suffix.lower() in (".yaml", ".yml", ".pbtxt", ".xml"):
        raise InputError(f"{path}: labels are not read from {path.suffix} files; give one name a line, or JSON")
    text = read_text(path, most_bytes=MOST_BYTES)
    names = _from_json(text, path) if path.suffix.lower() == ".json" else _from_lines(text, path)
    if not names:
        raise InputError(f"{path}: has no class names")
    return tuple(_WORDNET_ID.sub("", name) for name in names)


def plain_name(name: str) -> str:
    """For comparing a class's names as different people have typed them."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def _from_lines(text: str, path: Path) -> list[str]:
    lines = [" ".join(line.split()) for line in text.rstrip().split("\n")]
    filled = [line for line in lines if line]
    numbered = [match for line in filled if (match := _NUMBERED.fullmatch(line))]
    numbers = [int(match[1]) for match in numbered]
    # Names such as "20 km/h", "30 km/h" begin with numbers too, but do not count from the start.
    counts = len(numbered) == len(filled) and numbers[:1] in ([0], [1]) and numbers == sorted(set(numbers))
    # Nor is "1 euro", "2 euro" a numbered list of one name.
    if counts and len({match[2] for match in numbered}) * 2 > len(numbered):
        return _in_order({number: match[2] for number, match in zip(numbers, numbered, strict=True)}, path)
    if filled and len(filled) < len(lines):
        raise InputError(
            f"{path}: line {lines.index('') + 1} is blank, which may or may not stand for a class; "
            "remove it, or give that class a name"
        )
    return filled


def _from_json(text: str, path: Path) -> list[str]:
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from None
    if isinstance(table, dict):
        # Hugging Face keeps the table in a model's config.json.
        table = table.get("id2label", table)
    if isinstance(table, list):
        table = {str(number): name for number, name in enumerate(table)}
    if isinstance(table, dict):
        if all(isinstance(number, int) for number in table.values()):
            table = {str(number): name for name, number in table.items()}
        # Keras gives each class as [WordNet id, name].
        parts = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
        if all(key.isdecimal() and all(isinstance(part, str) for part in value) for key, value in parts.items()):
            return _in_order({int(key): " ".join(value) for key, value in parts.items()}, path)
    raise InputError(f"{path}: must hold a list of class names, or a table of class numbers and names")


def _in_order(names: dict[int, str], path: Path) -> list[str]:
    """A class that the file leaves out is named by its number."""
    count = max(names, default=-1) + 1
    if count > 2**20:
        raise InputError(f"{path}: numbers a class {count - 1:,}, past the limit of {2**20 - 1:,}")
    return [names.get(number, str(number)) for number in range(count)]
