"""Runs the program given, which is a page's Python blocks, with the values that they take as the reader's own."""

import sys
from functools import partial

import numpy as np

import rtvm


def on_gpu(array):
    """Stands for another library's CUDA tensor: it speaks DLPack."""
    return rtvm.OrtValue.ortvalue_from_numpy(array, "cuda")


rtvm.tune = partial(rtvm.tune, trials=2)
batch = np.load("in.npz")["data"]
exec(sys.argv[1], {"batch": batch, "images": on_gpu(batch), "logits": on_gpu(np.zeros((1, 8), np.float32))})
