"""The command line that the benchmarks have in common."""

import argparse
from collections.abc import Collection
from pathlib import Path


def parser_for(description: str, names: Collection[str]) -> argparse.ArgumentParser:
    """`names` is those chosen, or all; `shared` is the folder of other people's models and data."""

    def known(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"there is no {name}: choose from {', '.join(names)}")
        return name

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    meaning = f"any of {', '.join(names)}; by default all"
    parser.add_argument("names", nargs="*", type=known, default=list(names), metavar="NAME", help=meaning)
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    return parser
