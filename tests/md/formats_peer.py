"""Evaluates models in DeePMD-kit: `formats_peer.py FRAME.npz ANSWERS.npz MODEL...`.

This runs in DeePMD-kit's own Python. A model given as `A.dp:B.pb` is converted first. The results
are stored under the models' paths.
"""

import sys

import numpy as np
from deepmd.entrypoints.convert_backend import convert_backend
from deepmd.infer import DeepPot

frame = np.load(sys.argv[1])
answers = {}
for model in sys.argv[3:]:
    source, _, path = model.rpartition(":")
    if source:
        convert_backend(INPUT=source, OUTPUT=path)
    potential = DeepPot(path)
    counts = {"fparam": potential.get_dim_fparam(), "aparam": potential.get_dim_aparam()}
    parameters = {key: frame[key][..., :count] for key, count in counts.items() if count}
    types = np.minimum(frame["types"], potential.get_ntypes() - 1)
    results = potential.eval(frame["coord"][None], frame["box"][None], types, True, **parameters)
    answers[path] = np.column_stack([results[3][0], results[1][0]])
np.savez(sys.argv[2], **answers)
