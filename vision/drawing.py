"""Boxes drawn on their picture."""

from collections.abc import Sequence

from PIL import Image, ImageColor, ImageDraw, ImageFont

from amaranet.vision.boxes import Detection

_GOLDEN_ANGLE = 137.5
"""Between the hues of neighbouring classes, so that any few of them differ."""


def draw_detections(picture: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    drawn = picture.copy()
    pen, line = ImageDraw.Draw(drawn), max(round(sum(picture.size) / 600), 1)
    font = ImageFont.load_default(max(6 * line, 10))
    for detection in reversed(detections):
        colour = ImageColor.getrgb(f"hsv({detection.number * _GOLDEN_ANGLE % 360:.0f}, 70%, 100%)")
        pen.rectangle(detection.box, outline=colour, width=line)
        text = f"{' '.join(detection.label.split())} {detection.score:.2f}"
        _, _, width, height = pen.textbbox((0, 0), text, font)
        left, top = max(min(detection.box[0], picture.width - width), 0), max(detection.box[1] - height - line, 0)
        pen.rectangle((left, top, left + width + 2 * line, top + height + line), fill=colour)
        pen.text((left + line, top), text, "black", font)
    return drawn
