"""Scores boxes of your own with a Faster R-CNN:  python own_boxes.py detector.anp photo.jpg"""

import sys

import amaranet

BOXES = [[90, 120, 160, 270], [95, 65, 325, 220]]
"""Left, top, right and bottom, in the pixels of the model's input."""

with amaranet.Runner(sys.argv[1], backend="verilator") as runner:
    blobs = runner.read(sys.argv[2])
    for index, segment in enumerate(runner.program.segments):
        if "rois" in (blob.name for blob in segment.output_blobs):
            blobs["rois"] = BOXES
        else:
            blobs |= runner.step(index, blobs)
    _, scores, _ = (blobs[blob.name] for blob in runner.program.outputs)
    print(f"classes {scores.argmax(axis=1).tolist()}, in {runner.report()['cycles']:,} cycles")
