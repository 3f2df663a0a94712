from concurrent.futures import ThreadPoolExecutor

import pytest

from amaranet.cache import cached_folder


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMARANET_CACHE", str(tmp_path))


def test_a_folder_is_filled_once_for_each_set_of_inputs():
    filled = []
    with ThreadPoolExecutor(4) as threads:
        jobs = [["a", "b"], ["ab"], ["a", b"b"]] * 4
        folders = set(threads.map(lambda inputs: cached_folder("test", inputs, filled.append), jobs))
    assert sorted(filled) == sorted(folders) and len(folders) == 2


def test_an_interrupted_build_is_done_again_from_nothing():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("test", [], interrupted)
    folder = cached_folder("test", [], lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]
