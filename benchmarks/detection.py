"""The detectors' COCO mAP, as they came and in int8.

    python benchmarks/detection.py [NAME ...] [--shared ../shared] [--backend numpy] [--spread]

Calibration is on 32 COCO photographs and scoring on 128 others. `--spread` shows how much of a score is chance: it
calibrates eight more times, each without an eighth of the photographs.
"""

from pathlib import Path
from statistics import mean, stdev
from typing import Any

from arguments import parser_for

import amaranet

_YOLO: dict[str, Any] = {"task": "yolov5"}
_RCNN: dict[str, Any] = {"task": "faster-rcnn", "bgr": True, "mean": (103.53, 116.28, 123.675)}
MODELS = {"yolov5n_heads": _YOLO, "yolov5n_fp16": _YOLO, "faster_rcnn": _RCNN, "faster_rcnn_qdq": _RCNN}
PARTS = 8


def spread(model: Path, coco: Path, options: dict[str, Any]) -> None:
    photographs, scores = sorted((coco / "calibration").iterdir()), []
    for part in range(PARTS):
        kept = [path for number, path in enumerate(photographs) if number % PARTS != part]
        scores.append(amaranet.evaluate(amaranet.compile(model, calibrate=kept, **options), coco / "val").int8.map)
        print(f"  without part {part} of the calibration photographs: {scores[-1]:.4f}", flush=True)
    print(f"  mean {mean(scores):.4f}, standard deviation {stdev(scores):.4f}")


def main() -> None:
    parser = parser_for(__doc__, MODELS)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--spread", action="store_true")
    arguments = parser.parse_args()
    coco = arguments.shared / "data/coco"
    for name in arguments.names:
        calibration = {} if name.endswith("qdq") else {"calibrate": coco / "calibration"}
        model = arguments.shared / f"models/{name}.onnx"
        result = amaranet.evaluate(model, coco / "val", backend=arguments.backend, **MODELS[name], **calibration)
        print(
            f"{name:<16} mAP {result.original.map:.4f} as it came, {result.int8.map:.4f} in int8; "
            f"{result.report['host_macs']:,} MACs on the host",
            flush=True,
        )
        if arguments.spread and calibration:
            spread(model, coco, MODELS[name])


if __name__ == "__main__":
    main()
