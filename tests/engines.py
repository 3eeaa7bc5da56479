"""Small jobs for Lightning and Accelerate, which tests run here and on several ranks."""

import torch

import mpdata
from tests.helpers import QUICK

SIZE = 24
PIDS = [n // 4 for n in range(SIZE)]
WORKERS = {"num_workers": 1, "multiprocessing_context": QUICK}


class Draws(mpdata.LazyFileDataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, i):
        return torch.tensor([i, self.rng(i).integers(2**62)])


def items(batches, epoch):
    """What a dataset with seed 0 gives for these batches of indices, with no loader."""
    dataset = Draws(seed=0)
    dataset.set_epoch(epoch)
    return [[dataset[i].tolist() for i in batch] for batch in batches]


def identities(epoch):
    sampler = mpdata.IdentitySampler(PIDS, 4, 2)
    sampler.set_epoch(epoch)
    return items(sampler, epoch)


def by_identity(kind=mpdata.DataLoader, **options):
    return kind(Draws(seed=0), batch_sampler=mpdata.IdentitySampler(PIDS, 4, 2), **options)


def trainer(**options):
    import lightning

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = {"enable_checkpointing": "callbacks" in options}
    return lightning.Trainer(accelerator="cpu", max_epochs=3, **quiet, **saves, **options)


def model():
    import lightning

    class Keeps(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.weight * 2

        def validation_step(self, batch):
            self.seen.append(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    return Keeps()


def fit(loader, checkpoint=None, **options):
    module = model()
    trainer(**options).fit(module, loader, ckpt_path=checkpoint)
    return module.seen


def fit_with_hooks(make_loader, checkpoint, **options):
    """Lightning saves the loader's state at the end of an epoch too, but does not load it."""

    class Loads(type(model())):
        def on_load_checkpoint(self, checkpoint):
            self.saved = checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"][0]

        def train_dataloader(self):
            loader = make_loader()
            loader.load_state_dict(self.saved)
            return loader

    module = Loads()
    trainer(**options).fit(module, ckpt_path=checkpoint)
    return module.seen


def saving(folder):
    """Callbacks that write step=N.ckpt after each batch, and epoch=N.ckpt after each epoch."""
    from lightning.pytorch.callbacks import ModelCheckpoint

    return [
        ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(folder, "{epoch}", save_top_k=-1, save_on_train_epoch_end=True),
    ]


def two_passes(loader, set_epoch=None):
    passes = []
    for epoch in range(2):
        if set_epoch:
            set_epoch(epoch)
        passes.append([batch.tolist() for batch in loader])
    return passes
