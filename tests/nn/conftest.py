import pytest
import torch

import tenon as tn


@pytest.fixture(autouse=True)
def seeded():
    tn.manual_seed(0)
    torch.manual_seed(0)
