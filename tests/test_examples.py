import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("name", "printed"), [("layer.py", "% utilisation"), ("own_bench.py", "PASS=1 FAIL=0")])
def test_an_example_runs(tmp_path, name, printed):
    assert printed in subprocess.check_output([sys.executable, EXAMPLES / name], cwd=tmp_path, text=True)
