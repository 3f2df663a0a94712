"""A configuration from a preset's name or a TOML file."""

import os
import tomllib
from dataclasses import fields, replace
from pathlib import Path

from amaranet.errors import InputError
from amaranet.files import read_text
from amaranet.hw.config import PRESETS, Config

ConfigSource = Config | str | os.PathLike[str]

_MAX_BYTES = 1 << 20
_TYPES = {each.name: type(each.default) for each in fields(Config)} | {"preset": str}
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def load_config(source: ConfigSource) -> Config:
    """A file sets any of Config's fields; the rest come from its `preset`, or else from `default`."""
    if isinstance(source, Config):
        return source
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source]
    path = Path(source)
    if not path.suffix and not path.exists():
        raise InputError(f"{path}: neither a file nor a preset ({', '.join(PRESETS)})")
    text = read_text(path, most_bytes=_MAX_BYTES)
    try:
        return _from_settings({"name": path.stem} | tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_settings(settings: dict) -> Config:
    for key, value in settings.items():
        if key not in _TYPES:
            raise InputError(f"unknown setting {key!r}; the settings are {', '.join(_TYPES)}")
        if type(value) is not _TYPES[key] and (_TYPES[key], type(value)) != (float, int):
            raise InputError(f"{key} is {value!r}, but must be {_TYPE_NAMES[_TYPES[key]]}")
    preset = settings.pop("preset", "default")
    if preset not in PRESETS:
        raise InputError(f"preset is {preset!r}, but must be one of {', '.join(PRESETS)}")
    return replace(PRESETS[preset], **settings)
