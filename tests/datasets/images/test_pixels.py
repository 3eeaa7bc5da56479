import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from mpdata import ImageListDataset, ReadError
from mpdata.datasets.images import pixels as image_pixels
from mpdata.formats.images.pillow import Pillow
from tests.formats.images.test_reader import image_at
from tests.helpers import QUICK, load, needs_fork, script

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIDES = st.tuples(*[st.integers(1, 4) | st.integers(1, 300)] * 2)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def by_pillow(image, size):
    return np.atleast_3d(image.resize(size[::-1], Image.BILINEAR)).astype(int)


@pytest.mark.parametrize("in_torch", {False, image_pixels._TORCH_IS_QUICK})
@pytest.mark.parametrize("kind", ["L", "RGB", "padded", "opaque", "RGBA"])
@given(shape=SIDES, size=SIDES)
@example(shape=(24, 87), size=(276, 1))
@example(shape=(9000, 5), size=(2, 9))
def test_resizing_up_or_down_is_within_2_levels_of_pillow(in_torch, kind, shape, size):
    pixels = noise(*shape, {"L": 1, "RGB": 3}.get(kind, 4))
    if kind == "opaque":
        pixels[..., 3] = 255
    shown = {"L": pixels[..., 0], "padded": pixels[..., :3]}.get(kind, pixels)
    truth = by_pillow(Image.fromarray(shown), size)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_pixels, "_TORCH_IS_QUICK", in_torch)
        resized = image_pixels.resize(pixels, size, has_alpha=kind in ("opaque", "RGBA"))
    assert resized.shape[:2] == size
    assert np.abs(resized[..., : truth.shape[2]] - truth).max() <= 2


def test_padded_pixels_normalise_to_the_same_bits_as_plain_ones():
    padded, numbers = noise(64, 50, 4), np.float32([STD, MEAN]).reshape(2, 3, 1, 1)
    truth = padded.transpose(2, 0, 1)[:3] * numbers[0] + numbers[1]
    for pixels in (padded, padded[..., :3].copy(), np.asfortranarray(padded)):
        result = np.empty((3, 64, 50), np.float32)
        image_pixels.fill_planes(pixels, numbers.reshape(2, 3).T, result)
        assert np.array_equal(result, truth)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("color", ["RGB", "L", "RGBA"])
def test_public_images_are_within_2_levels_of_pillow(real_data, color):
    rows = [(path, 0) for path in real_data.rglob("*.*") if path.suffix in Pillow.suffixes]
    assert len(rows) > 90
    for size in [(300, 270), (50, 31)]:
        for item in ImageListDataset(rows, size=size, color=color):
            truth = by_pillow(image_at(item["impath"], color=color), size)
            assert item["img"].is_contiguous()
            assert np.abs(item["img"].permute(1, 2, 0).numpy() - truth).max() <= 2, item["impath"]


def test_drafts_of_public_photographs_are_close_to_a_full_decode(real_data):
    rows = [(path, 0) for path in real_data.rglob("*.jpg")]
    full, draft = (ImageListDataset(rows, size=(64, 64), draft=each) for each in (False, True))
    errors = [(a["img"].float() - b["img"]).abs().mean() for a, b in zip(full, draft, strict=True)]
    assert 0 < max(errors) < 2


@pytest.fixture
def rows(tmp_path):
    for i in range(4):
        Image.fromarray(noise(300 + i, 200, 3)).save(tmp_path / f"{i}.jpg")
    return [(tmp_path / f"{i}.jpg", i) for i in range(4)]


def test_resized_jpegs_are_the_same_in_workers(rows):
    dataset = ImageListDataset(rows, size=(512, 256), mean=MEAN, std=STD)
    for item, here, (path, _) in zip(load(dataset, QUICK), dataset, rows, strict=True):
        assert item["img"].equal(here["img"])
        levels = (item["img"].permute(1, 2, 0).numpy() * STD + MEAN) * 255
        assert np.abs(levels - by_pillow(Image.open(path), (512, 256))).max() < 2.01


@needs_fork
def test_a_bare_fork_resizes_after_torchs_threads_ran_and_keeps_their_count(rows, tmp_path):
    source = """
        import multiprocessing, torch, mpdata

        def read(index):
            return dataset[index]["img"], torch.get_num_threads()

        torch.set_num_threads(2)
        torch.ones(2000, 2000).exp()
        dataset = mpdata.ImageListDataset([("0.jpg", 0)], size=(900, 700), output="numpy")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pixels, threads = pool.apply_async(read, [0]).get(60)
        print((pixels == read(0)[0]).all(), threads)
    """
    assert script(tmp_path, source).stdout.split() == ["True", "2"]


@pytest.mark.parametrize("draft", [False, True])
def test_a_changed_or_truncated_jpeg_is_refused_when_resizing(rows, draft):
    whole = rows[1][0].read_bytes()
    rows[1][0].write_bytes(whole[:-300])
    dataset = ImageListDataset(rows, size=(8, 8), draft=draft)
    rows[0][0].write_bytes(whole)
    for index, cause in enumerate(["it changed", "truncated"]):
        with pytest.raises(ReadError, match=rf"{index}\.jpg: .*{cause}"):
            dataset[index]
