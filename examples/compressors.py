"""Find the fastest compressor for each kind of file, within a limit on the total size.

The times are really measured, so the answer depends on your machine.
"""

import argparse
import bz2
import inspect
import json
import lzma
import time
import zlib
from functools import partial

import numpy as np

import cpe_opt as cpe

SIZE = 16_000
CAP_MS = 5

rng = np.random.default_rng(0)
FILES = {
    "source": inspect.getsource(argparse).encode()[:SIZE],
    "json": json.dumps([{"id": i, "price": round(rng.gamma(2, 9), 2)} for i in range(1000)]).encode()[:SIZE],
    "signal": rng.integers(-9, 10, SIZE // 4).cumsum().astype("<i4").tobytes(),
}
COMPRESSORS = {
    "zlib-1": partial(zlib.compress, level=1),
    "zlib-6": partial(zlib.compress, level=6),
    "zlib-9": partial(zlib.compress, level=9),
    "bz2": partial(bz2.compress, compresslevel=1),
    "lzma": partial(lzma.compress, preset=1),
}


def milliseconds(trial):
    kind, compressor = trial.arm
    began = time.thread_time()  # unlike the wall clock, it stands still while other programs run
    COMPRESSORS[compressor](FILES[kind])
    # Times have no natural upper bound and are not Gaussian. The cap makes `Bounded` true.
    return min(1000 * (time.thread_time() - began), CAP_MS)


# Sizes have no noise, so they are computed once and become a limit: 15% below that of zlib-1 throughout.
options = {kind: [(kind, compressor) for compressor in COMPRESSORS] for kind in FILES}
size = {(kind, name): len(compress(FILES[kind])) for kind in FILES for name, compress in COMPRESSORS.items()}
limit = int(0.85 * sum(size[kind, "zlib-1"] for kind in FILES))

result = cpe.explore(
    cpe.PerGroup(options).limit(size, at_most=limit),
    milliseconds,
    goal="min",
    noise=cpe.Bounded(0, CAP_MS),
    delta=0.05,
    tolerance=0.2,  # milliseconds, over the three files together
    budget=5_000,  # ends the run on a machine too noisy to certify anything
)

print(result)
print(f"Size: {sum(size[arm] for arm in result.best):,} bytes, of at most {limit:,}")
print(
    f"The verdict is about mean processor time, capped at {CAP_MS} ms, on these files and this machine.\n"
    "Warm caches, heat and other programs make timings drift and depend on each other, which it assumes\n"
    "they do not. Before relying on a close call, repeat the run on a quiet machine."
)
