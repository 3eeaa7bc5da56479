"""Train a denoiser on pairs of noisy and clean files, and test it on pairs that it never heard.

    python examples/train_denoiser.py                              # makes sounds of its own
    python examples/train_denoiser.py --data clean --noisy noisy   # pairs, matched by name
    python examples/train_denoiser.py --data speech --noise music  # mixes pairs under --out

Without --noisy or --noise, it mixes in hiss. Every fourth pair is kept for the test.
"""

import argparse
import json
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

import mpdata

RATE = 16000
AT_RATE = {"sample_rate": RATE, "resample": True}


def make_sounds(folder):
    """Hummed notes that come and go."""
    rng, time = np.random.default_rng(0), np.arange(2 * RATE) / RATE
    for number in range(12):
        pitch = rng.uniform(120, 260)
        voice = sum(np.sin(2 * np.pi * k * pitch * time) / k for k in range(1, 6))
        loudness = np.sin(2 * np.pi * rng.uniform(1, 3) * time).clip(0)
        soundfile.write(folder / f"{number}.wav", 0.2 * voice * loudness, RATE)
    return folder


def mix_pairs(data, noise, out, seed):
    """Write each clip twice, clean and with noise that is as loud. Returns the two folders."""
    speech, rng = mpdata.AudioChunkDataset(data, **AT_RATE), np.random.default_rng(seed)
    noises = mpdata.AudioChunkDataset(noise, output="numpy", **AT_RATE) if noise else None
    folders = out / "clean", out / "noisy"
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob("pair-*.wav"):
            stale.unlink()
    for clip in range(len(speech)):
        clean = speech.read(clip)[0].numpy()
        added = rng.normal(size=len(clean))
        if noises:
            which = rng.integers(len(noises))
            length = min(len(clean), available := noises.records.column("samples")[which])
            part = noises.read(which, rng.integers(available - length + 1), length)[0]
            added = np.resize(part, len(clean))
        noisy = clean + added * clean.std() / (added.std() + 1e-9)
        for folder, wave in zip(folders, (clean, noisy), strict=True):
            soundfile.write(folder / f"pair-{clip}.wav", wave, RATE, subtype="FLOAT")
    return folders


class Net(nn.Module):
    """Predicts how much of each cell of the spectrogram to keep."""

    def __init__(self, width=128):
        super().__init__()
        self.register_buffer("window", torch.hann_window(512))
        layers = [nn.BatchNorm1d(257)]
        for before, dilation in [(257, 1), (width, 2), (width, 4)]:
            layers += [nn.Conv1d(before, width, 3, padding="same", dilation=dilation), nn.PReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv1d(width, 257, 1), nn.Sigmoid())

    def forward(self, audio):
        options = {"n_fft": 512, "hop_length": 256, "window": self.window}
        cells = torch.stft(audio[:, 0], pad_mode="constant", return_complex=True, **options)
        kept = cells * self.layers((cells.abs() + 1e-2).log())
        return torch.istft(kept, length=audio.shape[-1], **options)[:, None]


def snr(estimate, clean):
    """Each clip's signal-to-noise ratio, in dB."""
    signal, noise = (x.square().sum((1, 2)) + 1e-2 for x in (clean, estimate - clean))
    return 10 * torch.log10(signal / noise)


def run(args, data):
    torch.manual_seed(args.seed)
    args.out.mkdir(parents=True, exist_ok=True)
    clean, noisy = data, args.noisy
    if noisy is None:
        clean, noisy = mix_pairs(data, args.noise, args.out, args.seed)
    pairs = mpdata.AudioChunkDataset(noisy, aligned={"clean": clean}, seed=args.seed, **AT_RATE)
    if len(pairs) < 2:
        raise SystemExit("It needs two pairs or more: one to train on, and one to test.")
    is_test = np.arange(len(pairs)) % 4 == 0
    train, test = pairs.select(~is_test), pairs.select(is_test)
    # Each row is selected many times, and gives another random chunk each time.
    train = train.select(np.arange(16 * args.steps) % len(train))
    train.set_chunk_length(RATE)

    context = args.start_method if args.workers else None
    loader = mpdata.DataLoader(
        train, 16, shuffle=True, num_workers=args.workers, multiprocessing_context=context
    )
    net = Net().to(args.device)
    optimizer = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=args.steps)
    for batch in loader:
        loss = -snr(net(batch["audio"].to(args.device)), batch["clean"].to(args.device)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    net.eval().requires_grad_(False)
    scores = []
    for batch in mpdata.DataLoader(test):
        denoised = net(batch["audio"].to(args.device)).cpu()
        scores.append([snr(wave, batch["clean"]).item() for wave in (batch["audio"], denoised)])
    before, after = np.mean(scores, axis=0).tolist()
    soundfile.write(args.out / "denoised.wav", denoised[0, 0].clamp(-1, 1).numpy(), RATE)
    torch.save(net.state_dict(), args.out / "model.pt")
    (args.out / "results.json").write_text(json.dumps({"before": before, "after": after}, indent=2))
    print(f"SNR  {before:.1f} dB -> {after:.1f} dB  ({len(test)} unheard pairs)")
    print(f"Wrote denoised.wav, model.pt and results.json to {args.out}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="clean audio (default: made-up sounds)")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--noisy", type=Path, help="a folder with each clean file's noisy twin")
    either.add_argument("--noise", type=Path, help="sounds to mix into the clean files")
    parser.add_argument("--out", type=Path, default=Path("runs/denoiser"))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--start-method", choices=multiprocessing.get_all_start_methods())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.steps < 2 or args.workers < 0:
        parser.error("the least values are --steps 2 and --workers 0")
    if args.noisy and not args.data:
        parser.error("--noisy needs --data, the clean files")
    # Leave a core to each worker: torch's threads slow down badly when they must share.
    torch.set_num_threads(max(1, torch.get_num_threads() - args.workers))
    with tempfile.TemporaryDirectory() as folder:
        try:
            run(args, args.data or make_sounds(Path(folder)))
        except mpdata.MpdataError as error:
            raise SystemExit(f"{type(error).__name__}: {error}") from None


if __name__ == "__main__":
    main()
