"""Train a small WaveNet with DataLoader workers, then write a WAV file that it generates.

    python examples/train_wavenet.py --data my_audio --workers 2 --start-method spawn
    torchrun --nproc-per-node 2 examples/train_wavenet.py

WavenetDataset can stand in for the class of that name in vincentherrmann/pytorch-wavenet, which
keeps an open npz file on itself and so cannot be sent to a spawned worker.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler
from tqdm import tqdm

import mpdata

CLASSES = 256
# Set by torchrun.
RANK, RANKS = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))


class WavenetDataset(mpdata.AudioChunkDataset):
    """Windows over the arrays of an npz file, read as one signal.

    Targets tile the signal. Every ``test_stride``-th window is kept for validation, and is served
    while ``train`` is false.
    """

    def __init__(self, dataset_file, item_length, target_length, file_location=None,
                 classes=CLASSES, sampling_rate=16000, train=True, test_stride=100):  # fmt: skip
        if test_stride < 2:
            raise ValueError(f"test_stride must be at least 2, not {test_stride}.")
        if file_location is not None and not os.path.exists(dataset_file):
            build_npz(file_location, dataset_file, sampling_rate, classes)
        super().__init__(dataset_file, item_length + 1, stride=target_length, join=True)
        self.target_length, self.classes = target_length, classes
        self.train, self.test_stride = train, test_stride

    def set_item_length(self, item_length):
        self.set_chunk_length(item_length + 1)

    @property
    def held_out(self):
        return super().__len__() // self.test_stride

    def __len__(self):
        return super().__len__() - self.held_out if self.train else self.held_out

    def __getitem__(self, index):
        index = range(len(self))[index]
        if self.train:
            window = index + index // (self.test_stride - 1)
        else:
            window = (index + 1) * self.test_stride - 1
        signal = super().__getitem__(window)["audio"].long()
        one_hot = torch.zeros(self.classes, signal.shape[1] - 1).scatter_(0, signal[:, :-1], 1.0)
        return one_hot, signal[:, -self.target_length :]


def build_npz(source, dataset_file, sample_rate, classes):
    """Store each audio file as an array of mu-law classes, in pytorch-wavenet's format."""
    clips = mpdata.AudioChunkDataset(source, sample_rate=sample_rate, resample=True, output="numpy")
    arrays = [
        mpdata.mu_law_encode(clips[i]["audio"][0], classes, legacy=True)
        for i in tqdm(range(len(clips)), desc="encoding", unit="file")
    ]
    partial = f"{dataset_file}.partial"
    with open(partial, "wb") as file:
        np.savez(file, *(array.astype(np.min_scalar_type(classes - 1)) for array in arrays))
    os.replace(partial, dataset_file)


class Layer(nn.Module):
    """A gated, dilated convolution. It has no padding, so no output can see the future."""

    def __init__(self, width, dilation):
        super().__init__()
        self.dilation = dilation
        self.gate = nn.Conv1d(width, 2 * width, 2, dilation=dilation)
        self.mix = nn.Conv1d(width, 2 * width, 1)

    def forward(self, x):
        value, gate = self.gate(x).chunk(2, dim=1)
        residual, skip = self.mix(value.tanh() * gate.sigmoid()).chunk(2, dim=1)
        return x[..., self.dilation :] + residual, skip


class WaveNet(nn.Module):
    def __init__(self, layers=8, width=32):
        super().__init__()
        self.receptive_field = 2**layers
        self.embed = nn.Conv1d(CLASSES, width, 1, bias=False)
        # Near classes start with near codes. Learning that would take up most of a short run.
        phases = torch.outer(torch.linspace(1, 24, width), torch.linspace(-1, 1, CLASSES))
        self.embed.weight.data = (phases + torch.rand(width, 1) * 2 * torch.pi).sin()[..., None]
        self.layers = nn.ModuleList(Layer(width, 2**n) for n in range(layers))
        self.head = nn.Sequential(nn.Conv1d(width, 64, 1), nn.ReLU(), nn.Conv1d(64, CLASSES, 1))

    def forward(self, one_hot):
        """Logits for the sample that follows each full receptive field."""
        outputs = one_hot.shape[-1] - self.receptive_field + 1
        x, skips = self.embed(one_hot), 0
        for layer in self.layers:
            x, skip = layer(x)
            skips = skips + skip[..., -outputs:]
        return self.head(skips)

    @torch.inference_mode()
    def generate(self, one_hot, samples):
        """Continue one item. Each layer keeps its recent inputs, so a sample costs one column."""
        x, recent = self.embed(one_hot[None]), []
        for layer in self.layers:
            recent.append(x[..., -layer.dilation - 1 : -1])
            x, _ = layer(x)
        chosen = [int(one_hot[:, -1].argmax())]
        for _ in tqdm(range(samples), desc="generating", unit="sample"):
            x, skips = self.embed.weight[None, :, chosen[-1]], 0
            for n, layer in enumerate(self.layers):
                seen = torch.cat([recent[n], x], dim=-1)
                recent[n] = seen[..., 1:]
                x, skip = layer(seen)
                skips = skips + skip
            chosen.append(int(torch.multinomial(self.head(skips).flatten().softmax(0), 1)))
        return np.array(chosen[1:])


def join_ranks(device):
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")


def gather(values):
    """Every rank's list, end to end. It waits until all ranks have called it."""
    lists = [values] * RANKS
    if RANKS > 1:
        dist.all_gather_object(lists, values)
    return [value for part in lists for value in part]


def on_rank_0(write, *args):
    """The other ranks wait for the result, so none reads a file that is half written."""
    return gather([write(*args)] if RANK == 0 else [])[0]


def loss_of(model, batch, device):
    one_hot, target = batch
    return F.cross_entropy(model(one_hot.to(device)), target[:, 0].to(device))


@torch.no_grad()
def validate(model, loader, device):
    """It may be the training loader: workers that are already running go on training."""
    loader.dataset.train = False
    totals = [loss_of(model, batch, device).item() * len(batch[0]) for batch in loader]
    mean = sum(gather(totals)) / len(loader.dataset)
    loader.dataset.train = True
    return mean


def make_audio(folder, rate):
    """Plucked notes, for a run without data."""
    folder.mkdir(exist_ok=True)
    time = np.arange(2 * rate) / rate
    for note in range(12):
        pitch = 220 * 2 ** (note / 12)
        wave = sum(np.sin(2 * np.pi * k * pitch * time) / k**2 for k in (1, 2, 3))
        soundfile.write(folder / f"note{note}.wav", 0.5 * wave * np.exp(-3 * (time % 0.5)), rate)
    return folder


def find_or_build_npz(args):
    data = args.data or make_audio(args.out / "notes", args.sample_rate)
    for existing in (data, data / "dataset.npz"):
        if existing.suffix == ".npz" and existing.is_file():
            return existing
    # Built anew for each run: one that is already there may come from other audio.
    build_npz(data, args.out / "dataset.npz", args.sample_rate, CLASSES)
    return args.out / "dataset.npz"


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, help="a dataset.npz or a folder of audio (default: made-up notes)")
    add("--out", type=Path, default=Path("runs/wavenet"), help="the only folder written to")
    add("--workers", type=int, default=2)
    add("--start-method", choices=multiprocessing.get_all_start_methods())
    add("--device", default="cpu")
    add("--steps", type=int, default=400)
    add("--batch-size", type=int, default=8)
    add("--sample-rate", type=int, default=16000, help="audio is resampled to this rate")
    add("--generate", type=int, default=4000, metavar="SAMPLES", help="length of the WAV file")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if min(args.steps, args.batch_size, args.sample_rate, args.generate) < 1:
        parser.error("--steps, --batch-size, --sample-rate and --generate must be at least 1")
    if args.data and args.out.resolve().is_relative_to(args.data.resolve()):
        parser.error("--out must lie outside --data, or the next run would train on its output")
    return args


def main():
    args = parse_args()
    if RANKS > 1:
        join_ranks(args.device)
    if RANK == 0:
        args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed + RANK)  # DistributedDataParallel copies rank 0's weights
    # Threads that compete with the workers for a core slow every step down.
    torch.set_num_threads(max(1, torch.get_num_threads() - args.workers))
    model = WaveNet().to(args.device)
    trained = DistributedDataParallel(model) if RANKS > 1 else model
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=args.steps)

    target_length = 256
    item_length = model.receptive_field + target_length - 1
    npz = on_rank_0(find_or_build_npz, args)
    dataset = WavenetDataset(npz, item_length, target_length, test_stride=25)
    if len(dataset) < dataset.test_stride:
        sys.exit(f"{args.data} is too short to keep a window for validation. Add more audio.")
    # Not persistent_workers: only a worker that starts later sees `dataset.train` change.
    make_loader = functools.partial(
        mpdata.DataLoader,
        dataset,
        args.batch_size,
        num_workers=args.workers,
        multiprocessing_context=args.start_method if args.workers else None,
    )
    loader = validation = make_loader(shuffle=True)
    if RANKS > 1:
        loader = make_loader(sampler=DistributedSampler(dataset, seed=args.seed))
        # Not a DistributedSampler, which repeats items to give ranks equal shares.
        validation = make_loader(sampler=range(RANK, dataset.held_out, RANKS))

    before = validate(model, validation, args.device)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))
    with tqdm(
        itertools.islice(epochs, args.steps), "training", args.steps, disable=RANK > 0
    ) as bar:
        for step, batch in enumerate(bar, 1):
            loss = loss_of(trained, batch, args.device)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            if step == args.steps // 2:
                halfway = validate(model, validation, args.device)
                if RANK == 0:
                    bar.write(f"step {step}: validation {halfway:.3f}")
    after = validate(model, validation, args.device)
    if RANKS > 1:
        del trained  # If it frees the process group itself, torch may deadlock.
        dist.barrier()  # or torch 2.4 may deadlock as it frees the last gather
        dist.destroy_process_group()
    if RANK > 0:
        return
    print(f"validation loss: {before:.3f} -> {after:.3f}")

    prompt, _ = dataset[len(dataset) // 2]
    classes = model.generate(prompt.to(args.device), args.generate)
    audio = mpdata.mu_law_decode(classes, CLASSES, legacy=True)
    soundfile.write(args.out / "generated.wav", audio, args.sample_rate)
    print(f"wrote {args.out / 'generated.wav'}")


if __name__ == "__main__":
    try:
        main()
    except mpdata.MpdataError as error:
        sys.exit(f"{type(error).__name__}: {error}")
