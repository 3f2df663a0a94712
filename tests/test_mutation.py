from benchmarks.mutants import MUTANTS
from benchmarks.mutation import ROOT, mutated


def test_every_block_has_faults_that_still_apply():
    blocks = {path.stem for path in ROOT.glob("hw/rtl/*.py")}
    assert blocks - set(MUTANTS) == {"__init__", "layouts", "ram"}
    for block in MUTANTS:
        compile(mutated(block), block, "exec")
