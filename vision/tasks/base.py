"""What every task provides, and what all detectors share. Only drawing and scoring need more than NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from amaranet.base.errors import InputError
from amaranet.firmware.format.program import Program
from amaranet.firmware.format.segments import Blob
from amaranet.firmware.format.settings import Detector, Preprocessing
from amaranet.vision.boxes import Candidates, Cells, Detailed, Detection, areas, suppress
from amaranet.vision.keypoints import PERSON_POINTS, Keypoint, point_names
from amaranet.vision.labels.class_names import COCO_NAMES, detector_labels
from amaranet.vision.maps import Mask
from amaranet.vision.output_values import Values, blobs_text
from amaranet.vision.picture_axes import PictureAxes, picture_axes
from amaranet.vision.placement import Placement
from amaranet.vision.result_files import BOXES_FILE, INSTANCES_FILE

if TYPE_CHECKING:
    from PIL.Image import Image

    from amaranet.vision.picture_scores import Likeness, Overlap

Answer = Any
"""What a task makes of one frame: a list of `Guess`es or of `Detection`s, a `ClassMap` or a `Picture`."""
MakeImage = Callable[[], "Image"]
GraphDecoder = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]
"""From the values of a detector's heads to its outputs. A head that is left out has zeros."""


class Task(ABC):
    """An instance reads the outputs of one program."""

    preprocessing: ClassVar[Mapping[str, Any]] = {}
    """Its defaults for the fields of `Preprocessing`."""
    float_preprocessing: ClassVar[Mapping[str, Any]] = {}
    """Further defaults, for a model that takes floats and was given no mean or deviation."""
    settings: ClassVar[tuple[str, ...]] = ()
    """The fields of `Detector` that it uses."""
    finds_boxes: ClassVar[bool] = False
    needs_keypoints: ClassVar[bool] = False
    """Whether boxes alone are no labels for it."""
    gives_logits: ClassVar[bool] = False
    """Whether its outputs are only read through a sigmoid, which lets the compiler narrow their range."""
    is_certain = False
    """Whether these outputs could mean nothing else, so that the task may be chosen for the user."""

    @classmethod
    @abstractmethod
    def of(cls, program: Program) -> "Task":
        """Refuses outputs that do not suit. It reads no segment, so it can be asked before there are any."""

    @abstractmethod
    def answer(self, outputs: Mapping[str, Values], placement: Placement | None) -> Answer:
        """One frame's. Without a `placement`, it is in the input's pixels."""

    @classmethod
    def with_defaults(cls, preprocessing: Preprocessing, takes_floats: bool, *, fitting: bool = True) -> Preprocessing:
        for_floats = cls.float_preprocessing if takes_floats and not preprocessing.normalises else {}
        usual = cls.preprocessing if fitting else {}
        if preprocessing.fit == "crop" and preprocessing.crop_fraction is None:
            # Nobody asked for this crop, and it would hide the picture's edges from any task but a classifier.
            usual = {"fit": "stretch", **cls.preprocessing}
        return replace(preprocessing, **{**usual, **for_floats})

    @classmethod
    def labels(cls, program: Program, are_new: bool, model_names: tuple[str, ...]) -> tuple[str, ...]:
        """The class names for the program to store. Refuses outputs or names that do not suit the task.

        The program's names `are_new` if the user has just given them. `model_names` come from the model's file.
        """
        cls.of(program)
        return program.labels

    @classmethod
    def has_answers(cls, program: Program) -> bool:
        """Whether it can read this program's outputs."""
        return True

    @classmethod
    @abstractmethod
    def describe(
        cls, program: Program, frame_names: Sequence[str], outputs: Mapping[str, np.ndarray], answers: Sequence[Answer]
    ) -> Iterator[str]:
        """The lines to print for the first frames of a run, which have these names."""

    @classmethod
    @abstractmethod
    def record(cls, answer: Answer) -> dict[str, list[dict[str, Any]]]:
        """One frame's answer as tables of JSON, by name."""

    @classmethod
    def report(cls, frame_names: Sequence[str], answers: Sequence[Answer]) -> dict[str, Any]:
        """What it adds to a run's report: each table, for all the frames."""
        tables: dict[str, Any] = {}
        for index, (name, answer) in enumerate(zip(frame_names, answers, strict=True)):
            for key, rows in cls.record(answer).items():
                tables.setdefault(key, []).extend({"frame": index, "image": name, **row} for row in rows)
        return tables

    @classmethod
    @abstractmethod
    def draw(cls, picture: "Image", answer: Answer) -> "Image":
        """The whole frame with its answer, in RGB."""

    @classmethod
    def files(cls, read_picture: MakeImage | None, answer: Answer) -> dict[str, MakeImage]:
        """The pictures that a run saves for a frame, by suffix. A frame that was an array has no picture to read."""
        return {}


class BoxTask(Task):
    """A detector. A subclass gives candidates, from which this picks."""

    settings: ClassVar[tuple[str, ...]] = ("score_threshold", "nms_threshold", "max_detections")
    finds_boxes = True
    drawing_suffix: ClassVar[str] = BOXES_FILE
    for_viewing: Detector
    for_scoring: Detector
    """Average precision counts the doubtful boxes too, so these thresholds keep more."""
    classes: int
    """Zero if the outputs give class numbers, which do not show how many there are."""
    keypoints = 0
    """How many each object has."""
    has_masks = False
    _program: Program

    @abstractmethod
    def __init__(self, outputs: Sequence[Blob], size: tuple[int, int], anchors: Sequence[float] | None) -> None:
        """Sets `classes`, or refuses outputs that do not suit. `size` is the input's rows and columns."""

    @abstractmethod
    def candidates(self, outputs: Mapping[str, Values], threshold: float) -> Candidates | Detailed:
        """One frame's boxes that score more than `threshold`, in the input's pixels."""

    @classmethod
    def of(cls, program: Program) -> "BoxTask":
        head = cls._head(program)
        head._program = program
        return head

    @classmethod
    def _head(cls, program: Program) -> "BoxTask":
        """A subclass that needs more of the program than these replaces this."""
        return cls(program.outputs, input_axes(program).size, program.detector.anchors)

    def answer(self, outputs: Mapping[str, Values], placement: Placement | None) -> list[Detection]:
        """The best first."""
        program, size = self._program, input_axes(self._program).size
        given = {name: value for name, value in vars(program.detector).items() if value is not None}
        settings, placement = asdict(self.for_viewing) | given, placement or Placement.whole(size)
        found = self.candidates(outputs, settings["score_threshold"])
        found, points, mask_weights, prototypes = found if isinstance(found, Detailed) else Detailed(found)
        boxes = placement.boxes_in_picture(found.boxes)
        # A box that lay in a letterbox's bars has no area now.
        (inside,) = np.nonzero(areas(boxes) > 0)
        rivals = Candidates(boxes[inside], found.scores[inside], found.classes[inside])
        labels, detections = detector_labels(program.labels, self.classes), []
        for row in inside[suppress(rivals, settings["nms_threshold"], settings["max_detections"])]:
            number, box = int(found.classes[row]), tuple(boxes[row].tolist())
            label = labels[number] if number < len(labels) else f"class {number}"
            detection = Detection(number, label, float(found.scores[row]), box)
            if points is not None:
                places = np.column_stack([placement.points_in_picture(points[row, :, :2]), points[row, :, 2]])
                detection = replace(detection, keypoints=tuple(map(Keypoint._make, places.tolist())))
            if mask_weights is not None and prototypes is not None:
                logits = np.tensordot(mask_weights[row], prototypes, 1)
                detection = replace(detection, mask=Mask.within(box, logits, placement.in_map(logits.shape, size)))
            detections.append(detection)
        return detections

    @classmethod
    def labels(cls, program: Program, are_new: bool, model_names: tuple[str, ...]) -> tuple[str, ...]:
        head = cls.of(replace(program, labels=program.labels or model_names))
        usual = ("person",) if head.keypoints == len(PERSON_POINTS) else COCO_NAMES
        fallback = next((names for names in (model_names, usual) if len(names) == head.classes), ())
        return detector_labels(program.labels or (() if head.classes else model_names), head.classes) or fallback

    @classmethod
    def describe(
        cls, program: Program, frame_names: Sequence[str], outputs: Mapping[str, np.ndarray], answers: Sequence[Answer]
    ) -> Iterator[str]:
        for name, detections in zip(frame_names, answers, strict=False):
            count = f"{len(detections)} box{'es' * (len(detections) > 1)} (left, top, right, bottom)"
            yield f"{name}: {count if detections else 'nothing found'}"
            width = max((len(detection.label) for detection in detections), default=0)
            for detection in detections:
                edges = " ".join(f"{edge:5.0f}" for edge in detection.box)
                points = f"  {len(detection.keypoints)} key points" if detection.keypoints else ""
                mask = f"  a mask of {detection.mask.area():,} pixels" if detection.mask else ""
                yield f"  {detection.label:<{width}}  {detection.score:.3f}  {edges}{points}{mask}"

    @classmethod
    def record(cls, answer: Sequence[Detection]) -> dict[str, list[dict[str, Any]]]:
        boxes = [
            {"class": it.number, "label": it.label, "score": it.score, "box": [*it.box]}
            | ({"mask_area": it.mask.area()} if it.mask else {})
            for it in answer
        ]
        points = [
            {"object": place, "point": number, "name": name, **point._asdict()}
            for place, it in enumerate(answer)
            for number, (name, point) in enumerate(zip(point_names(len(it.keypoints)), it.keypoints, strict=True))
        ]
        return {"detections": boxes} | ({"keypoints": points} if points else {})

    @classmethod
    def draw(cls, picture: "Image", answer: Sequence[Detection]) -> "Image":
        from amaranet.vision.drawing import draw_detections

        return draw_detections(picture, answer)

    @classmethod
    def files(cls, read_picture: MakeImage | None, answer: Sequence[Detection]) -> dict[str, MakeImage]:
        from amaranet.vision.drawing import instance_image

        files: dict[str, MakeImage] = {}
        if read_picture:
            files[cls.drawing_suffix] = lambda: cls.draw(read_picture(), answer)
        if answer and answer[0].mask:
            size = partial(frame_size, read_picture, answer[0].mask.placement)
            files[INSTANCES_FILE] = lambda: instance_image(size(), answer)
        return files

    def cells(self, outputs: Mapping[str, np.ndarray]) -> list[Cells]:
        """For the C driver, in the order of the candidates. Empty if that has no decoder for them."""
        return []

    def before_decoder(self, blobs: Sequence[Blob], decode: GraphDecoder) -> "BoxTask | None":
        """The task that reads `blobs` as the heads that the graph decodes."""
        return None

    def scored_parts(self) -> list[str]:
        """What `mean_average_precision` can compare, the main one first."""
        return ["boxes", *["key points"] * bool(self.keypoints), *["masks"] * self.has_masks]


class PictureTask(Task):
    """Its answer covers the picture, so the right answer is a picture too."""

    reference_folders: ClassVar[tuple[str, ...]]
    """What data sets call the folder of those."""

    @abstractmethod
    def read_reference(self, image: Path, path: Path) -> Any:
        """Refuses one that does not suit the image or the model."""

    @abstractmethod
    def score(self, pairs: Iterable[tuple[Any, Answer]]) -> "Overlap | Likeness":
        """From each image's reference and answer."""


def frame_size(read_picture: MakeImage | None, placement: Placement) -> tuple[int, int]:
    return read_picture().size[::-1] if read_picture else placement.end


def input_axes(program: Program) -> PictureAxes:
    """Of the first input that is a picture."""
    for axes in filter(None, map(picture_axes, program.inputs)):
        return axes
    raise InputError(f"--task {program.task} needs a picture, but the inputs are {blobs_text(program.inputs)}")


def misfit(program: Program, needs: str) -> InputError:
    return InputError(f"--task {program.task} needs {needs}; but the outputs are {blobs_text(program.outputs)}")
