"""Train a classifier of spoken digits, and test it on a speaker that it never heard.

    python examples/train_digits.py                  # makes small sounds of its own
    python examples/train_digits.py --data free-spoken-digit-dataset/recordings --held-out theo

--data is a folder of files named DIGIT_SPEAKER_TAKE.wav.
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
from torch.nn import functional as F

import mpdata

RATE = 8000


def make_sounds(folder):
    """Each digit is a glide between two pitches, and each speaker has a voice of its own."""
    rng = np.random.default_rng(0)
    for digit in range(10):
        for speaker, voice in {"high": 1.04, "low": 0.96, "mid": 1.0}.items():
            for take in range(6):
                pitch = np.linspace(400 + 600 * (digit // 2), 300 + 2500 * (digit % 2), 3000)
                wave = np.sin(2 * np.pi * np.cumsum(pitch * voice) / RATE)
                wave = 0.3 * wave + rng.normal(0, 0.02, len(wave))
                soundfile.write(folder / f"{digit}_{speaker}_{take}.wav", wave, RATE)
    return folder


class Net(nn.Module):
    def __init__(self, classes, bands=32, width=64):
        super().__init__()
        # Triangles on the mel scale, over the 129 bins of a transform of 256 samples.
        mels = torch.log1p(torch.linspace(0, RATE / 2, 129) / 700)
        centres = torch.linspace(0, mels[-1], bands + 2)[1:-1, None]
        self.register_buffer("bands", (1 - (mels - centres).abs() / centres[0]).clamp(min=0))
        self.register_buffer("window", torch.hann_window(256))
        layers = []
        for before, dilation in [(bands, 1), (width, 2), (width, 4)]:
            layers += [nn.Conv1d(before, width, 5, padding="same", dilation=dilation)]
            layers += [nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)]
        self.layers, self.classify = nn.Sequential(*layers), nn.Linear(width, classes)

    def forward(self, audio, lengths):
        power = (
            torch.stft(audio[:, 0], 256, 128, window=self.window, return_complex=True).abs() ** 2
        )
        mel = (self.bands @ power + 1e-3).log()
        heard = (128 * torch.arange(mel.shape[2], device=mel.device) < lengths[:, None])[:, None]
        # Without each band's mean, voices and microphones differ less.
        mel = mel - (mel * heard).sum(2, keepdim=True) / heard.sum(2, keepdim=True)
        return self.classify((self.layers(mel * heard) * heard).amax(2))


@torch.no_grad()
def accuracy(net, loader, device):
    net.eval()
    guesses = [net(b["audio"].to(device), b["length"].to(device)).argmax(1) for b in loader]
    return float(np.mean(torch.cat(guesses).cpu().numpy() == loader.dataset.targets))


def run(args, data):
    torch.manual_seed(args.seed)
    files = {path: path.stem.split("_") for path in sorted(data.glob("*_*_*.wav"))}
    if not files:
        raise SystemExit(f"{data} has no files named DIGIT_SPEAKER_TAKE.wav.")
    rows = [{"path": path, "digit": name[0], "speaker": name[1]} for path, name in files.items()]
    clips = mpdata.AudioChunkDataset(
        rows, RATE, label="digit", peak=1.0, sample_rate=RATE, resample=True, seed=args.seed
    )
    speakers = clips.records.column("speaker")
    held_out = args.held_out or max(speakers)
    if held_out not in speakers or len(set(speakers)) < 2:
        raise SystemExit(f"--held-out must be one of several speakers: {sorted(set(speakers))}")
    train, test = clips.select(speakers != held_out), clips.select(speakers == held_out)

    options = {"num_workers": args.workers}
    if args.workers:
        options.update(multiprocessing_context=args.start_method, persistent_workers=True)
    train_loader = mpdata.DataLoader(train, 32, shuffle=True, **options)
    test_loader = mpdata.DataLoader(test, 64)
    net = Net(len(clips.classes)).to(args.device)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.1)
    steps = args.epochs * len(train_loader)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)

    before = accuracy(net, test_loader, args.device)
    net.train()
    for _ in range(args.epochs):
        for batch in train_loader:
            logits = net(batch["audio"].to(args.device), batch["length"].to(args.device))
            loss = F.cross_entropy(logits, batch["label"].to(args.device), label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    after = accuracy(net, test_loader, args.device)

    args.out.mkdir(parents=True, exist_ok=True)
    torch.save(net.state_dict(), args.out / "model.pt")
    results = {"held_out": held_out, "before": before, "after": after}
    (args.out / "results.json").write_text(json.dumps(results, indent=2))
    print(f"accuracy  {before:.1%} -> {after:.1%}  ({len(test)} clips of {held_out})")
    print(f"Wrote model.pt and results.json to {args.out}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="a folder (default: made-up sounds)")
    parser.add_argument("--held-out", help="the speaker to test on (default: the last by name)")
    parser.add_argument("--out", type=Path, default=Path("runs/digits"))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--start-method", choices=multiprocessing.get_all_start_methods())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs < 1 or args.workers < 0:
        parser.error("the least values are --epochs 1 and --workers 0")
    # Leave a core to each worker: torch's threads slow down badly when they must share.
    torch.set_num_threads(max(1, torch.get_num_threads() - args.workers))
    with tempfile.TemporaryDirectory() as folder:
        try:
            run(args, args.data or make_sounds(Path(folder)))
        except mpdata.MpdataError as error:
            raise SystemExit(f"{type(error).__name__}: {error}") from None


if __name__ == "__main__":
    main()
