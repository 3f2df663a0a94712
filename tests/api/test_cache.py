from concurrent.futures import ThreadPoolExecutor

import pytest

from amaranet.cache import cached_folder
from amaranet.errors import ToolError


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMARANET_CACHE", str(tmp_path))


def test_a_folder_is_filled_once_for_each_set_of_inputs():
    filled = []
    with ThreadPoolExecutor(4) as threads:
        jobs = [["a", "b"], ["ab"], ["a", b"b"]] * 4
        folders = set(threads.map(lambda inputs: cached_folder("test", inputs, filled.append), jobs))
    assert sorted(filled) == sorted(folders) and len(folders) == 2


@pytest.mark.parametrize(("error", "left"), [(KeyboardInterrupt, 0), (ToolError, 1)])
def test_an_unfinished_build_is_done_again_from_nothing(error, left, tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise error

    with pytest.raises(error):
        cached_folder("test", [], interrupted)
    assert len(list(tmp_path.glob("*/half"))) == left
    folder = cached_folder("test", [], lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]
