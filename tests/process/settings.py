"""A module of settings, which a test changes after workers could have imported it."""

import multiprocessing

SCALE = 1
NAMES = {}
DEVICE = "worker"
IS_MAIN = multiprocessing.current_process().name == "MainProcess"
if IS_MAIN:
    DEVICE = "main"


def scaled(number):
    return number * SCALE
