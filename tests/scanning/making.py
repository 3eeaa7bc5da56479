"""Good and bad files to scan, and a way to look into HTML."""

import os
from html.parser import HTMLParser

import numpy as np
import soundfile
from PIL import Image


def sound(path, samples=8000, rate=8000, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, (samples, channels)), rate)
    return path


def picture(path, width=40, height=60):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (height, width, 3), "u1")).save(path)
    return path


def cut(path):
    """The header stays, so only decoding finds the damage."""
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    return path


def causes(problems):
    return {os.path.basename(problem.path): problem.cause for problem in problems}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + "\n"

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]
