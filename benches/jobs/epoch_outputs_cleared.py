"""Train a tagger with Lightning and report its calibration after each epoch."""

import argparse
import time
from datetime import timedelta

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)


class Tagger(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 2000))
        self.outputs = []

    def training_step(self, batch, index):
        x, y = batch
        logits = self.net(x)
        self.outputs.append(logits.detach().softmax(-1))
        time.sleep(0.1)
        return nn.functional.cross_entropy(logits, y)

    def on_train_epoch_end(self):
        confidence = torch.cat([p.amax(-1) for p in self.outputs])
        self.log("confidence", confidence.mean())
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


data = TensorDataset(torch.randn(7040, 32), torch.randint(2000, (7040,)))
trainer = L.Trainer(
    accelerator="cpu",
    max_epochs=-1,
    max_time=timedelta(seconds=args.seconds),
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Tagger(), DataLoader(data, batch_size=64, shuffle=True))
print(f"{trainer.global_step} steps")
