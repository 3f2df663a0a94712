"""A model for each task, whose right answers are plain from the picture."""

import numpy as np
import onnx
from PIL import Image

from amaranet.vision.ssd_anchors import usual_anchors
from tests.support.networks import Net

COLOURS = ("red", "green", "blue")


def colour_classifier(folder, kind=None, background=False):
    """Its class is the brightest channel."""
    net = Net(kind)
    x = net.round(net.raw_input(np.linspace(0, 255, 192, dtype=np.float32).reshape(1, 3, 8, 8)))
    weights = np.eye(3 + background, 3, -background, np.int8).reshape(-1, 3, 1, 1) * np.int8(100)
    x = net.round(net.op("Conv", x, net.op("DequantizeLinear", weights, 0.01)), (1, -128))
    net.op("Flatten", net.round(net.op("GlobalAveragePool", x), (1, -128)))
    onnx.save(net.model(), folder / "colours.onnx")
    return folder / "colours.onnx"


ANCHOR = (8.0, 16.0)
CLASS_NAMES = "{0: 'red', 1: 'green'}"


def square_finder(path, decodes=False):
    """One head of stride 8 and one anchor, which finds the cells that are red or green."""
    net = Net(None)
    x = net.raw_input(np.zeros((1, 3, 32, 32), np.float32))
    mixes = np.array([*[[0, 0, 0]] * 4, [10, 10, -20], [10, -10, 0], [-10, 10, 0]])
    weights = np.tile(mixes[..., None, None] / 64, (1, 1, 8, 8))
    head = net.op("Conv", x, weights, [0.0, 0, 0, 0, -6, 0, 0], strides=[8, 8])
    if decodes:
        cells = net.op("Sigmoid", net.op("Transpose", net.op("Reshape", head, [1, 1, 7, 4, 4]), perm=[0, 1, 3, 4, 2]))
        centres, sizes, scores = net.op("Split", cells, [2, 2, 3], axis=4, outputs=3)
        grid = np.stack(np.meshgrid(range(4), range(4)), axis=-1) - 0.5
        centres = net.op("Mul", net.op("Add", net.op("Mul", centres, 2.0), grid), 8.0)
        sizes = net.op("Mul", net.op("Pow", net.op("Mul", sizes, 2.0), 2.0), np.reshape(ANCHOR, (1, 1, 1, 1, 2)))
        net.op("Reshape", net.op("Concat", centres, sizes, scores, axis=4), [1, 16, 7])
    model = net.model()
    onnx.helper.set_model_props(model, {"names": CLASS_NAMES})
    onnx.save(model, path)
    return path


def cell_means(net, mixes, biases, stride, size=(32, 32)):
    """For each cell, mixes of its mean red, green and blue."""
    x = next(iter(net.feeds), None) or net.raw_input(np.zeros((1, 3, *size), np.float32))
    weights = np.tile(np.array(mixes, float)[..., None, None] / stride**2, (1, 1, stride, stride))
    return net.op("Conv", x, weights, np.array(biases, float), strides=[stride, stride])


def saved(net, path, *outputs, **properties):
    model = net.model(*outputs)
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
    return path


RED, GREEN, NONE = [12, -12, -12], [-12, 12, -12], [0, 0, 0]


def cell_finder(path, kind="detect"):
    """A YOLOv8 with its decoder. Each red or green cell of stride 8 is an object, whose box is that cell.

    With "pose" its two key points are the cell's corners, and with "segment" its mask is what is not blue.
    """
    net, heads = Net(None), []
    for stride in (8, 16, 32):
        sides = np.tile(np.where(np.arange(16) < 2, 6.0, -6.0), 4)
        head = cell_means(net, [NONE] * 64 + [RED, GREEN], [*sides, *[-6 if stride == 8 else -20] * 2], stride)
        heads.append(net.op("Reshape", head, [1, 66, -1]))
    bins, logits = net.op("Split", net.op("Concat", *heads, axis=2), [64, 2], axis=1, outputs=2)
    shares = net.op("Softmax", net.op("Transpose", net.op("Reshape", bins, [1, 4, 16, 21]), perm=[0, 2, 1, 3]), axis=1)
    sides = net.op("Reshape", net.op("Conv", shares, np.arange(16.0).reshape(1, 16, 1, 1)), [1, 4, 21])
    grids = [(np.indices((32 // stride,) * 2)[::-1].reshape(2, -1), stride) for stride in (8, 16, 32)]
    centres = np.concatenate([grid + 0.5 for grid, _ in grids], axis=1)[None]
    strides = np.concatenate([np.full(grid.shape[1], float(stride)) for grid, stride in grids])
    before, after = net.op("Split", sides, [2, 2], axis=1, outputs=2)
    starts, ends = net.op("Sub", centres, before), net.op("Add", centres, after)
    middles = net.op("Div", net.op("Add", starts, ends), 2.0)
    boxes = net.op("Mul", net.op("Concat", middles, net.op("Sub", ends, starts), axis=1), strides)
    parts, others = [boxes, net.op("Sigmoid", logits)], []
    properties = {"names": CLASS_NAMES, "stride": "32", "task": kind}
    if kind == "pose":
        parts, properties["kpt_shape"] = [*parts, *(net.op("Mul", it, strides) for it in (starts, ends))], "[2, 2]"
    elif kind == "segment":
        parts, others = [*parts, np.ones((1, 1, 21))], [cell_means(net, [[0, 0, -40]], [4], 4)]
    return saved(net, path, net.op("Concat", *parts, axis=1), *others, **properties)


def anchor_finder(path):
    """In MediaPipe's form: each red cell of stride 4 has a box of 8 pixels, and a key point 2 pixels to its right."""
    net = Net(None)
    heads = cell_means(net, [NONE] * 6, [0, 0, 8, 8, 2, 0], 4), cell_means(net, [[0.05, -0.05, -0.05]], [-6], 4)
    rows = [net.op("Reshape", net.op("Transpose", it, perm=[0, 2, 3, 1]), [1, 64, -1]) for it in heads]
    return saved(net, path, *rows)


def ssd_levels(path, scores=None, decodes=None, channels_last=False):
    """RetinaFace's anchors, with a background and two classes. `decodes` is the graph's divisor of a box's growth."""
    net, random = Net(None), np.random.default_rng(3)
    x = net.raw_input(np.zeros((1, 32, 32, 3) if channels_last else (1, 3, 32, 32), np.float32))
    x = net.op("Transpose", x, perm=[0, 3, 1, 2]) if channels_last else x

    def joined(width):
        levels = []
        for stride in (8, 16, 32):
            weights = np.tile(random.normal(0, 3 / 255, (2 * width, 3, 1, 1)) / stride**2, (1, 1, stride, stride))
            cells = net.op("Conv", x, weights, random.normal(0, 1, 2 * width), strides=[stride, stride])
            levels.append(net.op("Reshape", net.op("Transpose", cells, perm=[0, 2, 3, 1]), [1, -1, width]))
        return net.op("Concat", *levels, axis=1)

    boxes, logits = joined(4), joined(3)
    if decodes:
        # They are not the usual ones, so only the graph can have told the driver.
        centres, sizes = np.split(usual_anchors(42, (32, 32), False) * np.float32([1, 1, 0.6, 0.4]), 2, axis=1)
        shifts, growths = net.op("Split", boxes, [2, 2], axis=2, outputs=2)
        middles = net.op("Add", net.op("Mul", shifts, sizes / 10), centres)
        halves = net.op("Mul", net.op("Exp", net.op("Div", growths, float(decodes))), sizes / 2)
        boxes = net.op("Concat", net.op("Sub", middles, halves), net.op("Add", middles, halves), axis=2)
    return saved(net, path, boxes, net.op(scores, logits) if scores else logits)


def colour_segmenter(path):
    """Each pixel's class is its brightest channel."""
    net = Net(None)
    net.op("ArgMax", cell_means(net, np.eye(3), [0, 0, 0], 1), axis=1, keepdims=0)
    return saved(net, path)


def spot_finder(path):
    """A heat map for each of the three colours."""
    net = Net(None)
    cell_means(net, np.eye(3) / 255, [0, 0, 0], 2)
    return saved(net, path)


def luma_doubler(path):
    net = Net(None)
    x = net.raw_input(np.zeros((1, 1, 32, 32), np.float32))
    net.op("DepthToSpace", net.op("Conv", x, np.ones((4, 1, 1, 1))), blocksize=2)
    return saved(net, path)


def patch_pictures(folder):
    """Enough to calibrate those on: four pictures of random squares in full colours."""
    folder.mkdir(exist_ok=True)
    for seed in range(4):
        cells = np.random.default_rng(seed).integers(0, 2, (4, 4, 3), np.uint8) * np.uint8(255)
        cells[0, :3], cells[1, 0] = np.eye(3) * 255, 0
        Image.fromarray(cells).resize((32, 32), Image.Resampling.NEAREST).save(folder / f"{seed}.png")
    return folder
