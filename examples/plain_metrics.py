"""Log metrics that are still tensors.

A serializer refuses them: "TypeError: can't serialize tensor(62, device='cuda:0')". Workers have
nothing to do with it. `mpdata.to_plain` gives the plain values that JSON and msgpack take.
"""

import json

import torch

import mpdata

labels = torch.tensor([3, -1, 0, -1, 7])  # -1 is unlabelled
metrics = {"step": 1, "labelled": labels.ne(-1).sum(), "loss": {"class": torch.tensor(0.25)}}

try:
    json.dumps(metrics)
except TypeError as error:
    print("As they are:", error)
print("With to_plain:", json.dumps(mpdata.to_plain(metrics)))
