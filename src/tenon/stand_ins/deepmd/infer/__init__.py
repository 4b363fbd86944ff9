"""`deepmd.infer`: potentials and their model deviation."""

from tenon.stand_ins.deepmd.infer.deep_pot import DeepPot
from tenon.stand_ins.deepmd.infer.model_devi import calc_model_devi

__all__ = ["DeepEval", "DeepPot", "DeepPotential", "calc_model_devi"]

# In DeePMD-kit these choose a class by the model's kind, and Tenon runs only energy models.
DeepEval = DeepPotential = DeepPot
