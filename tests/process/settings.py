"""A module of settings, which a test changes after workers could have imported it."""

SCALE = 1
NAMES = {}


def scaled(number):
    return number * SCALE
