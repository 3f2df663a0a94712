"""The C driver's pre-processing and decoders against Python's: here, and for 32-bit ARM and RISC-V under QEMU."""

import ctypes
import subprocess
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

import numpy as np
import onnx
import pytest
from PIL import Image

import amaranet
from amaranet.firmware.c_sources import FOLDER
from amaranet.firmware.format.heads import BoxForm
from amaranet.firmware.format.settings import Preprocessing
from amaranet.jobs.inputs import program_frames
from amaranet.sim.verilator_device import VerilatorDevice
from amaranet.vision.detection import decoder_for
from tests.support import segmented_models, task_models
from tests.support.drivers import c_pictures
from tests.support.drivers.c_binding import CDriver, Status, structure
from tests.support.drivers.c_build import BENCHES, build
from tests.support.drivers.c_pictures import BOX, FORMATS, GUESS, PROCESSORS, RawPicture, Step, ask
from tests.support.hardware import TINY
from tests.support.networks import Net
from tests.support.task_models import ssd_levels


@pytest.fixture(scope="module", params=["here", *(pytest.param(name, marks=pytest.mark.slow) for name in PROCESSORS)])
def bench(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "pictures"
    if request.param == "here":
        library = request.getfixturevalue("library_path")
        return [build(path, BENCHES / "pictures.c", library, f"-Wl,-rpath,{library.parent}")]
    if missing := c_pictures.missing_tools(request.param):
        pytest.skip(f"needs {' and '.join(missing)}")
    return c_pictures.cross_build(request.param, path)


@pytest.mark.slow
@pytest.mark.parametrize(("processor", "has_neon"), [("ARMv7-A", True), ("ARMv7-A without NEON", False)])
def test_debians_compiler_gives_neon_with_no_flag(processor, has_neon):
    if missing := c_pictures.missing_tools(processor):
        pytest.skip(f"needs {' and '.join(missing)}")
    for name in ("amaranet_pixels.c", "amaranet_head_values.c"):
        assembly = subprocess.check_output([*PROCESSORS[processor][1:], "-O2", "-S", FOLDER / name, "-o", "-"])
        assert (b"vld1.8" in assembly) == has_neon


def random_picture(random, form, size=None):
    height, width = size or random.integers(1, 50, 2) * 2 - (0 if form.startswith("nv") else random.integers(0, 2, 2))
    depth = {"rgb": 3, "bgr": 3, "rgbx": 4, "bgrx": 4}.get(form, 1)
    shape = height * 3 // 2 if form.startswith("nv") else height, width * depth + random.integers(5)
    rows = random.integers(0, 256, shape, np.uint8)
    return RawPicture(form, (int(height), int(width)), rows, bool(random.integers(2)))


@cache
def taking(shape, dtype="float32"):
    net = Net()
    values = np.linspace(-2, 2, np.prod(shape), dtype=np.float32).reshape(shape)
    if dtype == "float32":
        x = net.round(net.raw_input(values))
    else:
        x = net.op("DequantizeLinear", net.raw_input(values.astype(dtype)), 0.02, np.array(100, dtype))
    x = net.op("Transpose", x, perm=[0, 3, 1, 2]) if shape[3] == 3 else x
    net.round(net.conv(x, 4))
    return amaranet.compile(net.model(), config=TINY)


def assert_fits_as_python(bench, program, picture, folder):
    (frame,) = program_frames(program, picture.image(folder))
    (expected,), memory = frame.blobs.values(), bytearray(program.image_offset)
    c_pictures.place_codes(memory, program.segments[0].inputs[0], expected)
    planned, fitted, written = ask(bench, program, picture, Step.FIT | Step.WRITE)
    placement = [*frame.placement.scale[::-1], *frame.placement.offset[::-1]]
    assert np.frombuffer(planned[1]).tolist() == pytest.approx(placement, abs=1e-9)
    np.testing.assert_array_equal(np.frombuffer(fitted[1], expected.dtype), expected.ravel())
    assert (fitted[0], written) == (Status.OK, (Status.OK, memory))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 3, 18, 26), "float32"), ((1, 1, 21, 12), "float32"), ((1, 14, 10, 3), "uint8"), ((1, 3, 9, 9), "int8")],
)
def test_every_format_and_fit_gives_pythons_input_exactly(bench, tmp_path, shape, dtype):
    random, channels = np.random.default_rng(sum(shape)), 1 if shape[1] == 1 else 3
    for form in FORMATS:
        for fit in ("crop", "letterbox", "stretch"):
            normalising = {"mean": random.uniform(90, 130, channels), "std": random.uniform(50, 70, channels)}
            settings = Preprocessing(
                **(normalising if dtype == "float32" or random.integers(2) else {}),
                bgr=bool(random.integers(2)),
                fit=fit,
                crop_fraction=(None, 0.9, 1)[random.integers(3)],
                pad_value=(None, 114, 127.5)[random.integers(3)],
                resampling=("bilinear", "bicubic")[random.integers(2)],
            )
            program = replace(taking(shape, dtype), preprocessing=settings)
            assert_fits_as_python(bench, program, random_picture(random, form), tmp_path)


@pytest.mark.parametrize("size", [(9, 26), (18, 39), (27, 52), (36, 65), (45, 78), (54, 91), (63, 13)])
def test_each_number_of_taps_is_exact(bench, tmp_path, size):
    program = replace(taking((1, 3, 18, 26)), preprocessing=Preprocessing(fit="stretch"))
    picture = random_picture(np.random.default_rng(0), "rgb", size)
    picture.rows[: size[0] // 2] = 255
    assert_fits_as_python(bench, program, picture, tmp_path)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("size", "fit"), [((128, 128), "crop"), ((96, 128), "letterbox"), ((2, 2), "letterbox")])
def test_colours_are_exact_with_or_without_resizing(bench, tmp_path, size, fit, full_range):
    program = replace(taking((1, 128, 128, 3), "uint8"), preprocessing=Preprocessing(fit=fit))
    picture = replace(random_picture(np.random.default_rng(0), "nv12", size), full_range=full_range)
    assert_fits_as_python(bench, program, picture, tmp_path)


@pytest.mark.parametrize(
    ("form", "size", "row_bytes"),
    [("rgb", (4, 0), 12), ("rgb", (4, 4), 11), ("nv12", (4, 3), 4), ("grey", (20_000, 1), 1)],
)
def test_an_impossible_camera_is_refused(bench, form, size, row_bytes):
    picture = RawPicture(form, size, np.zeros((6, row_bytes), np.uint8))
    assert [status for status, _ in ask(bench, taking((1, 3, 18, 26)), picture, Step.FIT)] == [Status.BAD_ARGUMENT]


def raw_heads(path, box, classes):
    net, random = Net(None), np.random.default_rng(1)
    mixes = partial(random.normal, 0, 2)
    heads = [
        task_models.cell_means(net, mixes((box + classes, 3)), [1] * box + [-1] * classes, stride)
        for stride in (8, 16, 32)
    ]
    return task_models.saved(net, path, *heads, names=str({number: f"kind {number}" for number in range(classes)}))


def finished_rows(path):
    net = Net(None)
    rows = task_models.cell_means(
        net, [[9, 0, 0], [0, 9, 0], [0, 0, 9], [9, 0, 0], [0.5, 0.4, 0], [0, 0, 2]], [0, 0, 15, 15, 0, 0], 8
    )
    return task_models.saved(net, path, net.op("Reshape", net.op("Transpose", rows, perm=[0, 2, 3, 1]), [1, 16, 6]))


def with_other_decoder(path):
    """Its boxes are not the usual function of its heads, so only its own outputs will do."""
    net = Net(None)
    cells = task_models.cell_means(net, np.random.default_rng(2).normal(0, 1, (7, 3)), [0] * 7, 8)
    rows = net.op("Reshape", net.op("Transpose", net.op("Sin", cells), perm=[0, 2, 3, 1]), [1, 16, 7])
    return task_models.saved(net, path, net.op("Mul", net.op("Abs", rows), [30.0, 30, 20, 20, 1, 1, 1]))


def two_stages(path, **options):
    onnx.save(segmented_models.detector(head=segmented_models.dense_head, **options)[1], path)
    return path


SSD, RCNN = {"task": "ssd"}, {"task": "faster-rcnn", "calibrate": None, "score_threshold": 0.2}
DETECTORS = {
    "yolov5's heads": (task_models.square_finder, {"task": "yolov5", "anchors": task_models.ANCHOR}, BoxForm.ANCHORED),
    "yolov5's decoder": (partial(task_models.square_finder, decodes=True), {"task": "yolov5"}, None),
    "another decoder": (with_other_decoder, {"task": "yolov5"}, BoxForm.CENTRES),
    "yolov8's decoder": (task_models.cell_finder, {"task": "yolov8"}, None),
    "bins": (partial(raw_heads, box=64, classes=150), {"task": "yolov8"}, BoxForm.DISTANCES),
    "distances": (partial(raw_heads, box=4, classes=3), {"task": "yolov8"}, BoxForm.DISTANCES),
    "finished rows": (finished_rows, {"task": "yolov8"}, BoxForm.FINISHED),
    "MediaPipe's": (task_models.anchor_finder, SSD, BoxForm.SHIFTS),
    "offsets": (ssd_levels, SSD, BoxForm.OFFSETS),
    "TensorFlow's offsets": (partial(ssd_levels, channels_last=True), SSD, BoxForm.OFFSETS),
    "an SSD's decoder": (partial(ssd_levels, scores="Softmax", decodes=5), SSD, BoxForm.OFFSETS),
    "an SSD's sigmoid": (partial(ssd_levels, scores="Sigmoid", decodes=5), SSD, BoxForm.OFFSETS),
    "another SSD's decoder": (partial(ssd_levels, scores="Softmax", decodes=4), SSD, BoxForm.OFFSETS),
    "regions": (two_stages, RCNN, BoxForm.REGIONS),
    "Caffe's regions": (partial(two_stages, pool="MaxRoiPool", softmax=True), RCNN, BoxForm.REGIONS),
}


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectors")

    @cache
    def compiled(name):
        make_model, options, form = DETECTORS[name]
        pictures = task_models.patch_pictures(folder / "pictures")
        program = amaranet.compile(make_model(folder / "model.onnx"), **{"calibrate": pictures} | options)
        assert form in (None, program.heads.heads[0].form)
        return program

    return compiled


def patches(program):
    """A wide picture of squares, the blobs that it gives, and where it lies in the input."""
    cells = np.random.default_rng(5).integers(0, 2, (3, 4, 3), np.uint8) * np.uint8(255)
    cells[1, :2] = [255, 0, 0], [0, 255, 0]
    image = Image.fromarray(cells).resize((64, 48), Image.Resampling.NEAREST)
    (frame,) = program_frames(program, image)
    picture = RawPicture("rgb", (48, 64), np.asarray(image).reshape(48, -1))
    return picture, c_pictures.blobs_of(program, frame.blobs), frame.placement


@pytest.mark.parametrize("name", DETECTORS)
def test_its_boxes_are_pythons(bench, detector, name):
    picture, blobs, placement = patches(program := detector(name))
    for settings in {}, {"score_threshold": 0.01, "nms_threshold": 0.3, "multi_label": True}, {"max_detections": 1}:
        tuned = replace(program, detector=replace(program.detector, **settings))
        expected = decoder_for(tuned)({blob.name: blobs[blob.name] for blob in program.outputs}, placement)
        _, (status, content) = ask(bench, tuned, picture, Step.BOXES, blobs, room=4000)
        assert expected and status == Status.OK
        c_pictures.assert_same_boxes(content, expected)


@pytest.mark.parametrize(
    ("name", "needs_host"),
    [
        *((name, False) for name in ("MediaPipe's", "offsets", "an SSD's decoder", "an SSD's sigmoid")),
        ("another SSD's decoder", True),
    ],
)
def test_the_driver_takes_the_place_of_an_ssds_usual_decoder_alone(detector, name, needs_host):
    assert {head.box.port < 0 for head in detector(name).heads.heads} == {needs_host}


def test_a_frame_with_no_regions_has_no_boxes(bench, detector):
    picture, blobs, _ = patches(program := detector("regions"))
    blobs |= {blob.name: blobs[blob.name][:0] for blob in program.outputs}
    assert ask(bench, program, picture, Step.BOXES, blobs)[1] == (Status.OK, b"")


@cache
def giving(task, shapes):
    """A program whose outputs, of these names and shapes, are the host's work. A test can put anything in them."""
    net, random = Net(), np.random.default_rng(0)
    x = net.round(net.conv(net.input(1, 3, 8, 12), 4))
    x = net.op("CumSum", net.op("Reshape", x, [-1]), np.array(0))
    names = [
        segmented_models.named(net, net.op("Gather", x, random.integers(9, size=shape)), name) for name, shape in shapes
    ]
    return amaranet.compile(net.model(*names), config=TINY, task=task, score_threshold=0.3)


def given_outputs():
    random = np.random.default_rng(4)
    centres = (np.indices((6, 8))[::-1].reshape(2, -1).T + 0.5) / [8, 6]
    boxes = np.concatenate([centres - random.uniform(0.05, 0.2, (48, 2)), centres + 0.1], axis=1)[None]
    shares, logits = random.dirichlet([1] * 3, (1, 48)), random.normal(0, 2, (1, 48, 3))
    yield "corners", "ssd", {"boxes": boxes, "scores": shares}
    yield "corners with y first", "ssd", {"boxes": boxes[..., [1, 0, 3, 2]], "scores": logits}
    yield "corners in pixels", "ssd", {"boxes": boxes * [12, 8, 12, 8], "scores": logits}
    kinds, scores = random.integers(0, 4, (1, 48)), shares[..., 0]
    yield "a list", "ssd", {"a": boxes, "b": kinds, "c": scores, "d": [30]}
    yield "a swapped list in pixels", "ssd", {"a": boxes * 8, "b": scores, "c": kinds, "d": [99]}
    yield "a list from one", "ssd", {"a": boxes, "detection_classes": kinds, "c": scores, "d": [48]}
    regions = {"rois": boxes[0] * [12, 8, 12, 8], "logits": logits[0]}
    yield "the background last", "faster-rcnn", regions | {"deltas": random.normal(0, 9, (48, 8))}
    yield "offsets for all", "faster-rcnn", regions | {"logits": abs(logits[0]), "deltas": random.normal(0, 1, (48, 4))}


@pytest.mark.parametrize(("task", "outputs"), [pytest.param(*case, id=name) for name, *case in given_outputs()])
def test_what_only_the_values_show_is_read_as_in_python(bench, task, outputs):
    outputs = {name: np.float32(values) for name, values in outputs.items()}
    program = giving(task, tuple((name, values.shape) for name, values in outputs.items()))
    picture, blobs, placement = patches(program)
    _, (status, content) = ask(bench, program, picture, Step.BOXES, blobs | outputs)
    expected = decoder_for(program)(outputs, placement)
    assert len(expected) > 5 and status == Status.OK
    c_pictures.assert_same_boxes(content, expected)


def test_offsets_from_unknown_anchors_have_no_decoder(bench):
    picture, blobs, _ = patches(program := giving("ssd", (("boxes", (1, 48, 4)), ("scores", (1, 48, 3)))))
    blobs["boxes"] = np.random.default_rng(0).normal(size=(1, 48, 4))
    assert ask(bench, program, picture, Step.BOXES, blobs)[1] == (Status.NO_DECODER, b"")


def test_with_too_little_room_it_says_so_and_gives_the_best(bench, detector):
    picture, blobs, _ = patches(program := detector("bins"))
    (_, (_, whole)), (_, (status, some)) = (ask(bench, program, picture, Step.BOXES, blobs, room=it) for it in (99, 2))
    assert status == Status.TOO_MANY_BOXES and 0 < len(some) < len(whole) and whole.startswith(some)


def test_its_classes_are_pythons(bench, tmp_path):
    picture, blobs, _ = patches(
        program := amaranet.compile(task_models.colour_classifier(tmp_path, np.int8, background=True))
    )
    expected = decoder_for(program)({blob.name: blobs[blob.name] for blob in program.outputs})
    _, boxes, (status, content) = ask(bench, program, picture, Step.BOXES | Step.CLASSES, blobs, room=3)
    assert np.frombuffer(content, GUESS).tolist() == [(it.number, it.score) for it in expected[:3]]
    assert (boxes[0], status) == (Status.NO_DECODER, Status.OK)


@pytest.mark.parametrize("name", ["yolov5's heads", "an SSD's decoder"])
def test_one_call_takes_a_picture_through_the_rtl_to_boxes(library, detector, name):
    picture, blobs, placement = patches(program := detector(name))
    words = dict.fromkeys(("format", "width", "height", "stride"), ctypes.c_uint32)
    camera = structure(**words, full_range=ctypes.c_bool)(0, 64, 48, 192)
    fitter, scratch, boxes = ((ctypes.c_uint64 * 2048)() for _ in range(3))
    with closing(VerilatorDevice(program.config)) as simulator:
        driver, count = CDriver(library, program, simulator), ctypes.c_uint32()
        planning = fitter, ctypes.byref(driver.parsed), ctypes.byref(camera), scratch, ctypes.c_size_t(8 * 2048)
        assert driver.load() == library.amaranet_plan_pictures(*planning) == Status.OK
        assert driver.call("detect", fitter, picture.rows.tobytes(), None, boxes, 100, ctypes.byref(count)) == Status.OK
    expected = decoder_for(program)({blob.name: blobs[blob.name] for blob in program.outputs}, placement)
    c_pictures.assert_same_boxes(bytes(boxes)[: count.value * BOX.itemsize], expected)
