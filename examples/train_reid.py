"""Train a small re-identification network, and test it on identities that it never saw.

    python examples/train_reid.py                       # makes small images of its own
    python examples/train_reid.py --data omniglot.zip --workers 2 --start-method spawn
    torchrun --nproc-per-node 2 examples/train_reid.py
    python examples/train_reid.py --shards s3://bucket/reid --stop-after 500
    python examples/train_reid.py --shards s3://bucket/reid --resume

--data is a folder or a zip that mpdata.ReidSplits.from_folder reads: Market-1501 and the like,
or one folder per identity. If it has no split, a third of the identities are kept for the test.
--shards is a folder or URL with train-*.tar, query-*.tar and gallery-*.tar, in which each image
has a .json file with its pid and camid.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

import mpdata

# Set by torchrun.
RANK, RANKS = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
SPLITS = ("train", "query", "gallery")


class ReidImages(mpdata.ImageListDataset):
    """It has no __getitem__ and no transform, so the loader decodes whole batches at once."""

    def __init__(self, rows, *, size=(256, 128), train=False, seed=0, **options):
        train = options.setdefault("relabel", train)  # ReidSplits relabels the training set only.
        augment = mpdata.Augment(shift=min(size) // 10) if train else None
        super().__init__(rows, size=size, mean=0.5, std=0.5, augment=augment, seed=seed, **options)


def make_images(folder, identities=60, cameras=10):
    """Each identity is a scribble. Each camera sees it bent, moved and in other colours."""
    rng = np.random.default_rng(0)
    for pid in range(1, identities + 1):
        points = rng.uniform(10, 54, (6, 2))
        for camera in range(1, cameras + 1):
            image = Image.new("RGB", (64, 64), tuple(rng.integers(150, 256, 3).tolist()))
            seen = points + rng.normal(0, 1.5, points.shape) + rng.uniform(-5, 5, 2)
            ink = tuple(rng.integers(0, 100, 3).tolist())
            ImageDraw.Draw(image).line(seen.ravel().tolist(), ink, width=3)
            image.save(folder / f"{pid:04d}_c{camera}.jpg")
    return folder


class Net(nn.Module):
    def __init__(self, num_pids, width=32, features=128):
        super().__init__()
        layers = []
        for before, after in [(3, width), (width, 2 * width), (2 * width, 2 * width)]:
            layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.MaxPool2d(2)]
            layers += [nn.BatchNorm2d(after), nn.ReLU()]
        layers += [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(32 * width, features)]
        self.embed = nn.Sequential(*layers, nn.BatchNorm1d(features))
        self.classify = nn.Linear(features, num_pids, bias=False)

    def forward(self, images):
        features = self.embed(images)
        return features, self.classify(features)


def triplet_loss(features, pids, margin=0.3):
    """Each image's farthest match in the batch should be nearer than its nearest stranger."""
    features = F.normalize(features)
    distances, same = 1 - features @ features.T, pids[:, None] == pids
    farthest = distances.masked_fill(~same, 0).amax(1)
    nearest = distances.masked_fill(same, 2).amin(1)
    return F.relu(farthest - nearest + margin).mean()


def rank1_and_map(distances, query_pids, query_cams, gallery_pids, gallery_cams):
    """As torchreid: average precision is the mean of i / rank over a query's good matches."""
    firsts, precisions = [], []
    for row, pid, camid in zip(distances, query_pids, query_cams, strict=True):
        order = row.argsort(stable=True)
        same = gallery_pids[order] == pid
        # The same identity under the same camera is too easy, and does not count.
        ranks = same[~(same & (gallery_cams[order] == camid))].nonzero()[:, 0] + 1
        if len(ranks):
            firsts.append(float(ranks[0] == 1))
            precisions.append((torch.arange(1, len(ranks) + 1) / ranks).mean().item())
    return {"rank1": float(np.mean(firsts)), "mAP": float(np.mean(precisions))}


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


@torch.no_grad()
def evaluate(net, loader, queries, device):
    """The loader yields this rank's share of the queries, then of the gallery."""
    net.eval()
    if RANKS > 1:  # each rank's last batch has moved its own batch-norm statistics
        for buffer in net.buffers():
            dist.broadcast(buffer, 0)
    parts = [(net.embed(b["img"].to(device)).cpu(), b["pid"], b["camid"]) for b in loader]
    order = torch.tensor(gather(list(loader.sampler))).argsort()
    features, pids, cams = (torch.cat(part)[order] for part in zip(*gather(parts), strict=True))
    features = F.normalize(features)
    distances = 1 - features[:queries] @ features[queries:].T
    return rank1_and_map(distances, pids[:queries], cams[:queries], pids[queries:], cams[queries:])


def leave_ranks():
    if RANKS > 1:
        dist.barrier()  # or torch 2.4 may deadlock as it frees the last gather
        dist.destroy_process_group()


def make_splits(args, data):
    options = {"dataset_class": ReidImages, "size": args.size, "seed": args.seed}
    if args.shards:
        globs = (f"{args.shards.rstrip('/')}/{name}-*.tar" for name in SPLITS)
        return mpdata.ReidSplits(*globs, **options)
    return mpdata.ReidSplits.from_folder(data, test_fraction=1 / 3, **options)


def save_checkpoint(path, parts, progress):
    """Rank 0's state serves every rank."""
    if RANK == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "progress": progress}, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
        print(f"Stopped after step {progress['step']}. Go on with --resume.")


def load_checkpoint(path, parts):
    if not path.exists():
        raise SystemExit(f"There is no {path} to resume from. --stop-after writes one.")
    state = torch.load(path, map_location="cpu", weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    return state["progress"]


def run(args, data):
    started = time.perf_counter()
    torch.manual_seed(args.seed)
    splits = make_splits(args, data)
    train, query, gallery = splits.train, splits.query, splits.gallery
    if RANK == 0:
        print(splits)

    options = {"num_workers": args.workers}
    if args.workers:
        options.update(multiprocessing_context=args.start_method, persistent_workers=True)
    batch_size = min(args.batch_size, args.instances * train.num_pids)
    sampler = mpdata.IdentitySampler(train, batch_size, args.instances, seed=args.seed)
    train_loader = mpdata.DataLoader(train, batch_sampler=sampler, **options)
    # Not a DistributedSampler, which repeats items to give ranks equal shares.
    share = range(RANK, len(query) + len(gallery), RANKS)
    test_loader = mpdata.DataLoader(query + gallery, batch_size, sampler=share, **options)

    net = Net(train.num_pids).to(args.device, memory_format=torch.channels_last)
    trained = DistributedDataParallel(net) if RANKS > 1 else net
    optimizer = torch.optim.AdamW(net.parameters())
    steps = args.epochs * len(train_loader)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)

    parts = {"net": net, "optimizer": optimizer, "schedule": schedule, "loader": train_loader}
    if args.resume:
        progress = load_checkpoint(args.out / "checkpoint.pt", parts)
    else:
        before = evaluate(net, test_loader, len(query), args.device)
        progress = {"step": 0, "before": before, "totals": [0.0] * args.epochs}
    # Each rank sums its own losses. Those of an earlier run are counted once, by rank 0.
    totals = torch.tensor(progress["totals"], dtype=torch.float64) * (RANK == 0)
    net.train()
    with tqdm(total=steps, initial=progress["step"], desc="training", disable=RANK > 0) as bar:
        # The loader counts the epochs, so each pass has new batches and new shifts.
        while progress["step"] < steps:
            for batch in train_loader:
                features, logits = trained(batch["img"].to(args.device))
                pids = batch["pid"].to(args.device)
                loss = F.cross_entropy(logits, pids, label_smoothing=0.1)
                loss = loss + triplet_loss(features, pids)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                totals[progress["step"] // len(train_loader)] += loss.item()
                progress["step"] += 1
                bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
                bar.update()
                if progress["step"] == args.stop_after:
                    progress["totals"] = sum(gather([totals])).tolist()
                    save_checkpoint(args.out / "checkpoint.pt", parts, progress)
                    return leave_ranks()
    losses = (sum(gather([totals])) / RANKS / len(train_loader)).tolist()
    before, after = progress["before"], evaluate(net, test_loader, len(query), args.device)
    leave_ranks()
    if RANK > 0:
        return

    args.out.mkdir(parents=True, exist_ok=True)
    torch.save(net.state_dict(), args.out / "model.pt")
    results = {"loss": losses, "before": before, "after": after}
    (args.out / "results.json").write_text(json.dumps(results, indent=2))
    print(f"loss    {losses[0]:.3f} -> {losses[-1]:.3f}  (first and last epoch)")
    print(f"rank-1  {before['rank1']:.1%} -> {after['rank1']:.1%}  (unseen identities)")
    print(f"mAP     {before['mAP']:.1%} -> {after['mAP']:.1%}")
    print(f"Wrote model.pt and results.json to {args.out} in {time.perf_counter() - started:.0f} s")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="a folder or zip (default: made-up images)")
    parser.add_argument("--shards", help="a folder or URL with tar shards, in place of --data")
    parser.add_argument("--stop-after", type=int, metavar="STEP", help="save a checkpoint and stop")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in --out")
    parser.add_argument("--out", type=Path, default=Path("runs/reid"))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--start-method", choices=multiprocessing.get_all_start_methods())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--instances", type=int, default=4, help="images per identity in a batch")
    parser.add_argument("--size", type=int, nargs=2, default=(32, 32), metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs < 1 or args.batch_size < 2 or min(args.size) < 8 or args.workers < 0:
        parser.error("the least values are --epochs 1, --batch-size 2, --size 8 8, --workers 0")
    if args.instances < 2:
        parser.error("the triplet loss needs --instances 2 or more")
    # Leave a core to each worker: torch's threads slow down badly when they must share.
    torch.set_num_threads(max(1, torch.get_num_threads() - args.workers))
    if RANKS > 1:
        join_ranks(args.device)
    with tempfile.TemporaryDirectory() as folder:
        try:
            run(args, args.shards or args.data or make_images(Path(folder)))
        except mpdata.MpdataError as error:
            raise SystemExit(f"{type(error).__name__}: {error}") from None


if __name__ == "__main__":
    main()
