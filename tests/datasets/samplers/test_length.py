"""``LengthSampler`` keeps its limit, gives each item once, and pads little."""

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import Subset

import mpdata
from mpdata import ArgumentError, LengthSampler, RecordError
from tests.helpers import QUICK

SAMPLES = [800 + 397 * n for n in range(24)]


@pytest.fixture(scope="module")
def wavs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wavs")
    for n, samples in enumerate(SAMPLES):
        soundfile.write(folder / f"{n}.wav", np.full(samples, n + 1, np.int16), 8000)
    return folder


def epoch_of(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


@pytest.mark.filterwarnings("ignore:.*leaves out")
@given(
    st.lists(st.floats(0, 10) | st.sampled_from([0.1, 1, 10 / 3]), min_size=4, max_size=80),
    st.floats(10, 60),
    st.integers(1, 4),
    st.integers(0, 9),
)
def test_ranks_share_all_items_in_equally_many_batches_within_the_limit(
    lengths, limit, ranks, epoch
):
    samplers = [LengthSampler(lengths, max_total=limit, shard=(n, ranks)) for n in range(ranks)]
    count, shares = len(samplers[0]), [epoch_of(sampler, epoch) for sampler in samplers]
    assert list(map(len, shares)) == [count] * ranks
    batches = [batch for share in shares for batch in share]
    assert all(len(batch) * max(lengths[n] for n in batch) <= limit for batch in batches)
    items = sorted(n for batch in batches for n in batch)
    if len(items) < len(lengths):  # Only batches of one item cannot be evened out.
        assert len(set(items)) == len(batches) == len(lengths) // ranks * ranks
    else:
        assert items == list(range(len(lengths)))


@pytest.mark.parametrize(("count", "most_padding"), [(20_000, 0.02), (200, 0.12)])
def test_padding_is_small_and_epochs_share_few_batches(count, most_padding):
    lengths = np.random.default_rng(0).uniform(1, 35, count)
    sampler = LengthSampler(lengths, max_seconds=200)
    first, second = epoch_of(sampler, 0), epoch_of(sampler, 1)
    padded = sum(len(batch) * lengths[batch].max() for batch in first)
    assert 1 - lengths.sum() / padded < most_padding and padded > 0.85 * 200 * len(first)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 4
    assert first == epoch_of(sampler, 0) != list(LengthSampler(lengths, max_seconds=200, seed=1))
    assert abs(np.corrcoef(range(len(first)), list(map(len, first)))[0, 1]) < 0.6


def test_items_that_ranks_cannot_share_are_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="leaves out 1 at random"):
        assert len(list(LengthSampler([5] * 5, max_total=5, shard=(0, 2)))) == 2


def test_a_datasets_lengths_are_those_of_its_items(wavs):
    whole = mpdata.AudioChunkDataset(wavs, min_length=3000, sample_rate=16000, resample=True)
    chunks = mpdata.AudioChunkDataset(wavs, 9000, stride=4000, sample_rate=16000, resample=True)
    both = Subset(whole, range(0, 24, 2)) + chunks
    lengths = [both[n]["audio"].shape[1] for n in range(len(both))]
    expected = list(LengthSampler(lengths, max_total=48_000))
    assert list(LengthSampler(both, max_total=48_000)) == expected
    assert list(LengthSampler(both, max_seconds=3)) == expected


def test_all_clips_over_the_limit_are_named_in_one_error(wavs):
    with pytest.raises(RecordError, match=r"5 of 24 items.*\n.*19\.wav has a length of 1\.04") as e:
        LengthSampler(mpdata.AudioChunkDataset(wavs), max_seconds=1)
    assert [one.path for one in e.value.problems] == [str(wavs / f"{n}.wav") for n in range(19, 24)]
    with pytest.raises(RecordError, match="item 1 has a length of 7\nRaise it to 7"):
        LengthSampler(torch.tensor([3, 7]), max_total=6)


def test_the_loader_advances_the_epoch_and_resumes_with_other_workers(wavs):
    def make(**options):
        clips = mpdata.AudioChunkDataset(wavs)
        options |= {"batch_sampler": LengthSampler(clips, max_seconds=3)}
        return mpdata.DataLoader(clips, collate_fn=mpdata.pad_collate, **options)

    loader, resumed = make(), make(num_workers=2, multiprocessing_context=QUICK)
    list(loader)
    first = next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    got, expected = [first, *resumed], epoch_of(make().batch_sampler, 1)
    assert [batch["clip"].tolist() for batch in got] == expected and len([*batches]) == len(got) - 1
    for batch, clips in zip(got, expected, strict=True):
        assert batch["lengths"]["audio"].tolist() == [SAMPLES[n] for n in clips]
        assert (batch["audio"].sum((1, 2)) * 2**15).tolist() == [
            SAMPLES[n] * (n + 1) for n in clips
        ]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1], {}, "Pass one limit"),
        ([1], {"max_seconds": 1, "max_total": 1}, "Pass one limit"),
        ([1], {"max_total": float("nan")}, "max_total must be a positive number"),
        ([1, float("nan")], {"max_total": 2}, "item 1 has nan"),
        ([], {"max_total": 2}, "data is empty"),
        ([[1], [1, 2]], {"max_total": 2}, "Cannot find the lengths"),
        (torch.utils.data.TensorDataset(torch.ones(2)), {"max_total": 2}, "this TensorDataset"),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    with pytest.raises(ArgumentError, match=message):
        LengthSampler(data, **options)
