"""Train a small mel-to-wave GAN with DataLoader workers, then write a WAV file from a mel.

    python examples/train_vocoder.py --data LJSpeech-1.1 --workers 2 --start-method spawn
    torchrun --nproc-per-node 2 examples/train_vocoder.py

MelFromDisk can stand in for the class of that name in rishikksh20/VocGAN, whose dot-dict config
can stop it from reaching a spawned worker.
"""

import argparse
import functools
import multiprocessing
import os
import sys
import zlib
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler, Subset
from tqdm import tqdm

import mpdata


class DotDict(dict):
    """The usual config class. Its KeyError for a missing attribute trips pickle and deepcopy."""

    __getattr__ = dict.__getitem__


AUDIO = DotDict(sampling_rate=22050, hop_length=256, segment_length=16000, pad_short=2000)
MEL_BINS = 80
SILENCE = 1e-5  # the floor of a mel, before the logarithm
WAVS = "**/*.[wW][aA][vV]"  # a copy in another codec has the same stem, and so the same mel
# Set by torchrun.
RANK, RANKS = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))


class MelFromDisk(mpdata.AudioChunkDataset):
    """Two aligned (mel, audio) chunks per training item, or one whole clip for validation."""

    def __init__(self, hp, args, train, wavs=WAVS):
        chunk, hop = hp.audio.segment_length, hp.audio.hop_length
        super().__init__(
            wavs,
            chunk if train else None,
            root=hp.data.train if train else hp.data.validation,
            features=hp.data.mel_path,
            hop_length=hop,
            feature_frames=chunk // hop + 2 if train else None,
            feature_pad_value=np.log(SILENCE),
            **reading(hp),
        )
        self.hp, self.args, self.train = hp, args, train
        # In shared memory, so that a shuffle reaches persistent workers too.
        self.mapping = torch.arange(len(self)).share_memory_()

    def shuffle_mapping(self):
        self.mapping.copy_(torch.randperm(len(self)))

    def __getitem__(self, index):
        first = self.pair(index)
        return (first, self.pair(int(self.mapping[index]))) if self.train else first

    def pair(self, index):
        item = super().__getitem__(index)
        return item["features"], item["audio"] + torch.randn_like(item["audio"]) / 32768


def reading(hp):
    """How audio is read, for training and for its mels. A short clip is padded for both."""
    rate, shortest = hp.audio.sampling_rate, hp.audio.segment_length + hp.audio.pad_short
    return {"sample_rate": rate, "resample": True, "channels": 0, "min_length": shortest}


def spectrum(audio, size, hop):
    window = torch.hann_window(size, device=audio.device)
    return torch.stft(audio.flatten(0, -2), size, hop, window=window, return_complex=True).abs()


@functools.cache
def mel_filters():
    """Triangles of equal area up to 8 kHz on Slaney's scale: linear to 1 kHz, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, MEL_BINS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(1024, 1 / AUDIO.sampling_rate)
    corners = [edges[n : n + 3] for n in range(MEL_BINS)]
    rows = [np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners]
    return torch.tensor(np.array(rows), dtype=torch.float32)


def log_mel(audio):
    mel = mel_filters().to(audio.device) @ spectrum(audio, 1024, AUDIO.hop_length)
    return mel.clamp(min=SILENCE).log()


def find_mel(given, cache, wav):
    name = f"{Path(wav).stem}.npy"
    return given / name if given and (given / name).exists() else cache / name


def compute_missing_mels(clips, given, cache):
    """Returns a function from a WAV file to its mel: the one in ``given``, else in ``cache``."""
    mel_path = functools.partial(find_mel, given, cache)
    cache.mkdir(parents=True, exist_ok=True)
    for n, wav in enumerate(tqdm(clips.paths, desc="mels", unit="file")):
        path = mel_path(wav)
        if path.parent != cache or (path.exists() and path.stat().st_mtime > os.stat(wav).st_mtime):
            continue
        mel = log_mel(clips[n]["audio"])[0]
        with open(cache / "partial", "wb") as file:
            np.save(file, mel.contiguous().numpy())
        os.replace(cache / "partial", path)
    return mel_path


class Generator(nn.Module):
    """Predicts each frame's magnitudes and phases; an inverse STFT does the upsampling."""

    def __init__(self, width=128):
        super().__init__()
        self.first = nn.Conv1d(MEL_BINS, width, 5, padding="same")
        self.blocks = nn.ModuleList(nn.Conv1d(width, width, 3, padding="same") for _ in range(3))
        self.last = nn.Conv1d(width, 2 * 513, 1)

    def forward(self, mel, samples):
        x = self.first((mel + 5) / 2)
        for block in self.blocks:
            x = x + block(F.leaky_relu(x, 0.2))
        level, phase = self.last(x).chunk(2, dim=1)
        frames = torch.polar(level.clamp(max=6).exp(), phase)
        window = torch.hann_window(1024, device=mel.device)
        return torch.istft(frames, 1024, AUDIO.hop_length, window=window, length=samples)[:, None]


def make_discriminator():
    layers = []
    for inputs, outputs in [(1, 8), (8, 16), (16, 32), (32, 32)]:
        layers += [nn.Conv1d(inputs, outputs, 16, stride=4), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv1d(32, 1, 3))


def spectral_loss(fake, real):
    loss = F.l1_loss(log_mel(fake), log_mel(real))
    for size in (512, 2048):
        made, wanted = (spectrum(audio, size, size // 2) + 1e-3 for audio in (fake, real))
        loss = loss + F.l1_loss(made.log(), wanted.log()) / 2
    return loss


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


@torch.no_grad()
def validate(generator, dataset, device):
    """The mean error of the log mels of whole clips, and the last clip that this rank made."""
    errors, fake = [], torch.empty(0)
    # Not a DistributedSampler, which repeats items to give ranks equal shares.
    for mel, audio in mpdata.DataLoader(dataset, sampler=range(RANK, len(dataset), RANKS)):
        fake = generator(mel.to(device), audio.shape[-1]).cpu()
        errors.append(F.l1_loss(log_mel(fake), log_mel(audio)).item())
    return np.mean(gather(errors)), fake.flatten().numpy()


def make_audio(folder):
    """Gliding, buzzing vowels, for a run without data. The first few are shorter than a chunk."""
    folder.mkdir(exist_ok=True)
    rng, rate = np.random.default_rng(0), AUDIO.sampling_rate
    for n in range(24):
        time = np.arange(12000 + 1500 * n) / rate
        phase = 2 * np.pi * np.cumsum(rng.uniform(110, 240) * (1 + 0.2 * np.sin(5 * time))) / rate
        wave = sum(rng.uniform() * np.sin(k * phase) / k for k in range(1, 16))
        wave = 0.2 * wave * np.sin(rng.uniform(3, 9) * time) ** 2 + rng.normal(0, 2e-3, len(time))
        soundfile.write(folder / f"vowel{n:02}.wav", wave, rate)
    return folder


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, help="a folder of WAV files (default: made-up vowels)")
    add("--mels", type=Path, help="a folder of <stem>.npy; missing ones are computed under --out")
    add("--out", type=Path, default=Path("runs/vocoder"), help="the only folder written to")
    add("--workers", type=int, default=2)
    add("--start-method", choices=multiprocessing.get_all_start_methods())
    add("--device", default="cpu")
    add("--steps", type=int, default=500)
    add("--batch-size", type=int, default=4)
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if min(args.steps, args.batch_size) < 1:
        parser.error("--steps and --batch-size must be at least 1")
    if args.mels and not args.mels.is_dir():
        parser.error(f"--mels {args.mels} is not a folder")
    if args.data and args.out.resolve().is_relative_to(args.data.resolve()):
        parser.error("--out must lie outside --data, or the next run would train on its output")
    return args


def make_datasets(args):
    data = args.data or on_rank_0(make_audio, args.out / "vowels")
    hp = DotDict(audio=AUDIO, data=DotDict(train=data, validation=data))
    clips = mpdata.AudioChunkDataset(WAVS, root=data, **reading(hp))
    if len(clips) < 2:
        sys.exit(f"Training and validation need a WAV file each, and {data} holds one.")
    # One cache per data folder, since another folder may use the same stems.
    cache = args.out / "mels" / f"{zlib.crc32(os.fsencode(data.resolve())):08x}"
    hp.data["mel_path"] = on_rank_0(compute_missing_mels, clips, args.mels, cache)
    held_out = range(0, len(clips), max(8, len(clips) // 16))
    validation = Subset(MelFromDisk(hp, args, False), held_out)
    wavs = [wav for n, wav in enumerate(clips.paths) if n not in held_out]
    return MelFromDisk(hp, args, True, wavs), validation


def batches(loader):
    while True:
        loader.dataset.shuffle_mapping()
        if RANKS > 1:  # with one mapping, the ranks' second pairs are separate too
            dist.broadcast(loader.dataset.mapping, 0)
        yield from loader


def main():
    args = parse_args()
    if RANKS > 1:
        join_ranks(args.device)
    if RANK == 0:
        args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed + RANK)  # DistributedDataParallel copies rank 0's weights
    # Threads that compete with the workers for a core slow every step down.
    torch.set_num_threads(max(1, torch.get_num_threads() - args.workers))
    training, validation = make_datasets(args)
    loader = mpdata.DataLoader(
        training,
        args.batch_size,
        shuffle=RANKS == 1,
        sampler=DistributedSampler(training, seed=args.seed) if RANKS > 1 else None,
        num_workers=args.workers,
        multiprocessing_context=args.start_method if args.workers else None,
        persistent_workers=args.workers > 0,
    )
    generator, discriminator = Generator().to(args.device), make_discriminator().to(args.device)
    trained_g, trained_d = (
        DistributedDataParallel(net) if RANKS > 1 else net for net in (generator, discriminator)
    )
    optimize_g = torch.optim.Adam(generator.parameters(), 1e-3, betas=(0.8, 0.99))
    optimize_d = torch.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.8, 0.99))

    before, _ = validate(generator, validation, args.device)
    bar = tqdm(range(args.steps), desc="training", disable=RANK > 0)
    for _, (first, second) in zip(bar, batches(loader), strict=False):
        # The generator learns from the first pair, the discriminator from the second.
        mel, real = (tensor.to(args.device) for tensor in first)
        fake = trained_g(mel, real.shape[-1])
        loss_g = spectral_loss(fake, real) + 0.1 * (discriminator(fake) - 1).square().mean()
        optimize_g.zero_grad()
        loss_g.backward()
        optimize_g.step()

        mel, real = (tensor.to(args.device) for tensor in second)
        with torch.no_grad():
            fake = generator(mel, real.shape[-1])
        loss_d = (trained_d(real) - 1).square().mean() + trained_d(fake).square().mean()
        optimize_d.zero_grad()
        loss_d.backward()
        optimize_d.step()
        bar.set_postfix(g=f"{loss_g.item():.3f}", d=f"{loss_d.item():.3f}", refresh=False)

    after, audio = validate(generator, validation, args.device)
    if RANKS > 1:
        del trained_g, trained_d  # If they free the process group themselves, torch may deadlock.
        dist.barrier()  # or torch 2.4 may deadlock as it frees the last gather
        dist.destroy_process_group()
    if RANK > 0:
        return
    print(f"validation loss: {before:.3f} -> {after:.3f}")
    soundfile.write(args.out / "generated.wav", audio.clip(-1, 1), AUDIO.sampling_rate)
    source = validation.dataset.paths[validation.indices[::RANKS][-1]]
    print(f"wrote {args.out / 'generated.wav'}, from the mel of {source}")


if __name__ == "__main__":
    try:
        main()
    except mpdata.MpdataError as error:
        sys.exit(f"{type(error).__name__}: {error}")
