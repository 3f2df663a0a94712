"""The error that int8 adds in each layer, for the page."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from amaranet.compiling import with_task_defaults
from amaranet.errors import AmaranetWarning
from amaranet.models import NOISE, normalised, open_model, quantised
from amaranet.options import Options
from amaranet.vision.frames import Frame


def layer_errors(model: object, source: Any, options: Options, frames: Sequence[Frame]) -> dict[str, Any]:
    with warnings.catch_warnings():
        # Compiling has given them already.
        warnings.simplefilter("ignore", AmaranetWarning)
        opened = with_task_defaults(open_model(model, options), options)
        network = normalised(opened, options)
        _, rank_layers = quantised(opened, network, options, NOISE if source is None else source)
        errors = rank_layers([frame.blobs for frame in frames])
    return {"against": "rounding" if network.has_scales else "float", "layers": [asdict(each) for each in errors]}
