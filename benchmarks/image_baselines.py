"""Hand-written image datasets, with Pillow and with OpenCV.

Nothing here uses mpdata or torchvision. The Pillow ones take the steps of torchvision's transforms,
in place where possible. Each takes ``(path, pid, camid)`` rows. ``read`` takes the random choices
as arguments, so that two datasets can be compared on the same ones.
"""

import math
import random

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HEIGHT, WIDTH, PAD = 256, 128, 10  # re-identification
CROP, SHORT_SIDE = 224, 256  # classification
BILINEAR = Image.Resampling.BILINEAR

Row = tuple[str, int, int]
Box = tuple[int, int, int, int]  # top, left, height, width


# The random choices, with torchvision's default ranges


def erased_box(height: int = HEIGHT, width: int = WIDTH) -> Box | None:
    for _ in range(10 if random.random() < 0.5 else 0):
        area = height * width * random.uniform(0.02, 0.33)
        ratio = math.exp(random.uniform(math.log(0.3), math.log(3.3)))
        h, w = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if h < height and w < width:
            return random.randint(0, height - h), random.randint(0, width - w), h, w
    return None


def reid_choices() -> tuple[bool, int, int, Box | None]:
    """Whether to flip, the top and left of the crop in the padded image, and what to erase."""
    top, left = random.randint(0, 2 * PAD), random.randint(0, 2 * PAD)
    return random.random() < 0.5, top, left, erased_box()


def resized_crop_box(height: int, width: int) -> Box:
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < h <= height and 0 < w <= width:
            return random.randint(0, height - h), random.randint(0, width - w), h, w
    h, w = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return (height - h) // 2, (width - w) // 2, h, w


def centre_geometry(height: int, width: int) -> Box:
    """The top and left of the crop in the resized image, and that image's height and width."""
    short = min(height, width)
    h, w = SHORT_SIDE * height // short, SHORT_SIDE * width // short
    return round((h - CROP) / 2), round((w - CROP) / 2), h, w


# The datasets

_MEAN, _STD = torch.tensor(MEAN).view(3, 1, 1), torch.tensor(STD).view(3, 1, 1)


def normalised(pixels: np.ndarray, erased: Box | None = None) -> torch.Tensor:
    planes = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
    img = planes.float().div_(255).sub_(_MEAN).div_(_STD)
    if erased:
        top, left, h, w = erased
        img[:, top : top + h, left : left + w] = 0
    return img


class Images(Dataset):
    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, object]:
        path, pid, camid = self.rows[index]
        return {"img": self.read(path), "pid": pid, "camid": camid, "impath": path}

    def read(self, path: str) -> torch.Tensor:
        raise NotImplementedError


class PillowImages(Images):
    """``transform`` also serves as the ``transform=`` of ``mpdata.ImageListDataset``."""

    def read(self, path: str, *choices: object) -> torch.Tensor:
        return self.transform(Image.open(path).convert("RGB"), *choices)


class PillowReid(PillowImages):
    @staticmethod
    def transform(image: Image.Image) -> torch.Tensor:
        return normalised(np.array(image.resize((WIDTH, HEIGHT), BILINEAR)))


class PillowReidAugmented(PillowImages):
    """Resize, flip, pad, random crop, normalise and random erasing."""

    @staticmethod
    def transform(image: Image.Image, choices: tuple | None = None) -> torch.Tensor:
        flip, top, left, erased = choices or reid_choices()
        image = image.resize((WIDTH, HEIGHT), BILINEAR)
        image = ImageOps.expand(ImageOps.mirror(image) if flip else image, PAD)
        return normalised(np.array(image.crop((left, top, left + WIDTH, top + HEIGHT))), erased)


class PillowRandomResizedCrop(PillowImages):
    @staticmethod
    def transform(image: Image.Image, choices: tuple | None = None) -> torch.Tensor:
        (top, left, h, w), flip = choices or (
            resized_crop_box(image.height, image.width),
            random.random() < 0.5,
        )
        image = image.crop((left, top, left + w, top + h)).resize((CROP, CROP), BILINEAR)
        return normalised(np.array(ImageOps.mirror(image) if flip else image))


class PillowCentreCrop(PillowImages):
    @staticmethod
    def transform(image: Image.Image) -> torch.Tensor:
        top, left, h, w = centre_geometry(image.height, image.width)
        image = image.resize((w, h), BILINEAR).crop((left, top, left + CROP, top + CROP))
        return normalised(np.array(image))


class OpenCvImages(Images):
    """Needs OpenCV 4.11. INTER_LINEAR does not antialias, so shrunk images are not Pillow's."""

    def read(self, path: str, *choices: object) -> torch.Tensor:
        import cv2

        if cv2.getNumThreads() > 1:
            cv2.setNumThreads(0)
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
        return self.transform(cv2, pixels, *choices)


class OpenCvReid(OpenCvImages):
    @staticmethod
    def transform(cv2, pixels: np.ndarray) -> torch.Tensor:
        return normalised(cv2.resize(pixels, (WIDTH, HEIGHT)))


class OpenCvReidAugmented(OpenCvImages):
    @staticmethod
    def transform(cv2, pixels: np.ndarray, choices: tuple | None = None) -> torch.Tensor:
        flip, top, left, erased = choices or reid_choices()
        pixels = cv2.resize(pixels, (WIDTH, HEIGHT))
        pixels = cv2.flip(pixels, 1) if flip else pixels
        pixels = cv2.copyMakeBorder(pixels, PAD, PAD, PAD, PAD, cv2.BORDER_CONSTANT)
        return normalised(pixels[top : top + HEIGHT, left : left + WIDTH], erased)


class OpenCvRandomResizedCrop(OpenCvImages):
    @staticmethod
    def transform(cv2, pixels: np.ndarray, choices: tuple | None = None) -> torch.Tensor:
        (top, left, h, w), flip = choices or (
            resized_crop_box(*pixels.shape[:2]),
            random.random() < 0.5,
        )
        pixels = cv2.resize(pixels[top : top + h, left : left + w], (CROP, CROP))
        return normalised(cv2.flip(pixels, 1) if flip else pixels)


class OpenCvCentreCrop(OpenCvImages):
    @staticmethod
    def transform(cv2, pixels: np.ndarray) -> torch.Tensor:
        top, left, h, w = centre_geometry(*pixels.shape[:2])
        return normalised(cv2.resize(pixels, (w, h))[top : top + CROP, left : left + CROP])
