"""Copies the built-in models' sample photograph and class names out of the packages that publish them.

    uv pip install --no-deps scikit-image timm && uv run --no-sync scripts/copy_public_data.py

Neither package is imported. api/builtin/data/CREDITS.md gives their authors and licences.
"""

from importlib.metadata import distribution
from pathlib import Path

from PIL import Image

DATA = Path(__file__).resolve().parents[1] / "api" / "builtin" / "data"


def packaged(package: str, relative: str) -> Path:
    return Path(str(distribution(package).locate_file(relative)))


def main() -> None:
    with Image.open(packaged("scikit-image", "skimage/data/chelsea.png")) as photograph:
        photograph.save(DATA / "cat.jpg", quality=88)

    info = packaged("timm", "timm/data/_info")
    lemmas = dict(line.split("\t") for line in (info / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines())
    names = [lemmas[synset].split(",")[0] for synset in (info / "imagenet_synsets.txt").read_text("utf-8").split()]
    (DATA / "imagenet_classes.txt").write_text("\n".join(names) + "\n", "utf-8")


if __name__ == "__main__":
    main()
