from concurrent.futures import ThreadPoolExecutor

import torch

from mpdata.datasets import seeds


def test_draws_are_those_of_torchs_generator_in_any_mode_and_thread():
    torch.manual_seed(3)
    truth = [int(torch.empty((), dtype=torch.int64).random_()) for _ in range(3)]
    torch.manual_seed(3)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(torch.inference_mode()(seeds.draw)).result()
        second = pool.submit(seeds.draw).result()
    assert [first, second, seeds.draw()] == truth
