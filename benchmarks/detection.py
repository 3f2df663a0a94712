"""The detectors' COCO mAP, as they came and in int8.

    python benchmarks/detection.py [MODEL ...] [--shared ../shared] [--backend numpy]

Calibration is on 32 COCO photographs and scoring on 128 others.
"""

import argparse
from pathlib import Path
from typing import Any

import amaranet

_YOLO: dict[str, Any] = {"task": "yolov5"}
_RCNN: dict[str, Any] = {"task": "faster-rcnn", "bgr": True, "mean": (103.53, 116.28, 123.675)}
MODELS = {"yolov5n_heads": _YOLO, "yolov5n_fp16": _YOLO, "faster_rcnn": _RCNN, "faster_rcnn_qdq": _RCNN}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--backend", default="numpy")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}")
    coco = arguments.shared / "data/coco"
    for name in arguments.models or MODELS:
        options = MODELS[name] | ({} if name.endswith("qdq") else {"calibrate": coco / "calibration"})
        model = arguments.shared / f"models/{name}.onnx"
        result = amaranet.evaluate(model, coco / "val", backend=arguments.backend, **options)
        print(
            f"{name:<16} mAP {result.original.map:.4f} as it came, {result.int8.map:.4f} in int8; "
            f"{result.report['host_macs']:,} MACs on the host",
            flush=True,
        )


if __name__ == "__main__":
    main()
