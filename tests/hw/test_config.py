from dataclasses import replace

import pytest

from amaranet import InputError
from amaranet.hw.config import KIB, PRESETS
from amaranet.hw.config_file import load_config


@pytest.mark.parametrize(("name", "macs", "kib"), [("small", 64, 192), ("default", 256, 512), ("large", 1024, 1536)])
def test_a_preset_keeps_to_its_budget(name, macs, kib):
    assert load_config(name).macs_per_cycle == macs
    assert load_config(name).on_chip_bytes <= kib * KIB


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_changes_a_preset(tmp_path, encoding):
    (tmp_path / "mine.toml").write_text('preset = "small"\r\noutput_lanes = 8 # wider\r\nclock_mhz = 50\r\n', encoding)
    config = load_config(tmp_path / "mine.toml")
    assert config == replace(PRESETS["small"], output_lanes=8)
    assert (config.name, config.clock_mhz, config.pack_products) == ("mine", 50, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lanes = 4", "unknown setting 'lanes'"),
        ("input_lanes = 12", "input_lanes is 12, but must be a power of two from 8 to 64"),
        ("input_lanes = 0", "input_lanes is 0"),
        ("bus_bytes = 0", "bus_bytes is 0"),
        ("input_lanes = 16.0", "must be a whole number"),
        ("input_lanes = true", "must be a whole number"),
        ("output_lanes = 8", "pack_products needs"),
        ("image_cache_bytes = 100000", "must be a multiple of 64"),
        ("clock_mhz = nan", "clock_mhz is nan"),
        ('preset = "huge"', "must be one of small, default, large"),
        ("input_lanes: 16", "not valid TOML"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        load_config(tmp_path / "mine.toml")


def test_a_mistyped_preset_gets_the_list():
    with pytest.raises(InputError, match=r"medium: neither a file nor a preset \(small, default, large\)"):
        load_config("medium")
