import math

import numpy as np
import pytest
import torch

from mpdata import ArgumentError, mu_law_decode, mu_law_encode
from tests.helpers import python

PCM = (np.arange(-32768, 32768) / 32768).astype(np.float32)


def test_usual_classes_are_the_nearest_level_on_the_companded_scale():
    levels = np.linspace(-1, 1, 256)
    audio = PCM[1::14]
    companded = [math.copysign(math.log(1 + 255 * abs(x), 256), x) for x in audio.tolist()]
    nearest = np.abs(np.subtract.outer(companded, levels)).argmin(axis=1)
    assert np.array_equal(mu_law_encode(audio), nearest)
    assert mu_law_encode([-1.0, 0.0, 1.0]).tolist() == [0, 128, 255]


@pytest.mark.parametrize("classes", [2, 16, 256, 1024])
def test_every_class_survives_decoding_and_encoding(classes):
    every = np.arange(classes)
    assert np.array_equal(mu_law_encode(mu_law_decode(every, classes), classes), every)


def test_legacy_class_is_the_bin_that_holds_the_sample():
    companded = np.linspace(-1, 1, 256)
    edges = np.sign(companded) * (257 ** np.abs(companded) - 1) / 256
    audio = PCM[1:]
    assert np.array_equal(mu_law_encode(audio, legacy=True), np.searchsorted(edges, audio) - 1)


def test_legacy_decoding_spreads_the_classes_from_minus_one_up_to_but_not_one():
    expected = [-1, -(257**0.5 - 1) / 256, 0, (257 ** (127 / 128) - 1) / 256]
    encoded = np.array([0, 64, 128, 255], np.uint8)
    assert np.allclose(mu_law_decode(encoded, legacy=True), expected)


@pytest.mark.parametrize("legacy", [False, True])
def test_audio_out_of_range_gets_the_end_classes(legacy):
    audio = np.array([-np.inf, -1.5, -1, 1.5, np.inf], np.float32)
    assert mu_law_encode(audio, 64, legacy=legacy).tolist() == [0, 0, 0, 63, 63]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_give_tensors(dtype):
    audio = torch.linspace(-1, 1, 60, requires_grad=True).reshape(2, 30).to(dtype)
    encoded = mu_law_encode(audio)
    assert encoded.dtype == torch.int64
    assert encoded.tolist() == mu_law_encode(audio.tolist()).tolist()
    assert torch.allclose(mu_law_decode(encoded), audio.float(), atol=0.03)
    assert mu_law_encode(torch.tensor(1.0)) == 255


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: mu_law_encode(np.int16([5])), "int16"),
        (lambda: mu_law_encode([math.nan]), "NaN"),
        (lambda: mu_law_encode([0.5], 1), "classes"),
        (lambda: mu_law_decode([0, 256]), "between 0 and 255"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(ArgumentError, match=words):
        call()


def test_torch_is_not_imported():
    python(
        "-c", "import mpdata, sys; mpdata.mu_law_encode([.5]); assert 'torch' not in sys.modules"
    )
