"""Training that resumes from a checkpoint continues exactly as if it had not stopped."""

import pytest

import tenon as tn
from tenon import nn
from tenon.utils import data

EPOCHS = 4


class NoisyDataset(data.TensorDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image + 0.1 * tn.randn_like(image), label


def set_up_training(seed, name, options, workers):
    generator = tn.Generator().manual_seed(0)
    images = tn.randn(20, 3, 6, 6, generator=generator)
    loader = data.DataLoader(NoisyDataset(images, tn.arange(20) % 4), 8, True, num_workers=workers)
    tn.manual_seed(seed)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Dropout(0.3),
        nn.Flatten(),
        nn.Linear(256, 4),
    )
    optimizer = getattr(tn.optim, name)(model.parameters(), **options)
    scheduler = tn.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, EPOCHS * len(loader))
    return loader, {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def train(loader, epochs, model, optimizer, scheduler):
    losses = []
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            scheduler.step()
            losses.append(loss.item())
    return losses


def save(components, path):
    states = {name: component.state_dict() for name, component in components.items()}
    tn.save(states | {"rng": tn.get_rng_state()}, path)
    return path


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("AdamW", {})])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, name, options):
    loader, components = set_up_training(1, name, options, workers=0)
    expected = train(loader, EPOCHS, **components)
    uninterrupted = save(components, tmp_path / "uninterrupted")

    loader, components = set_up_training(1, name, options, workers=1)
    losses = train(loader, 1, **components)
    halfway = save(components, tmp_path / "halfway")

    loader, components = set_up_training(2, name, options, workers=2)
    checkpoint = tn.load(halfway)
    for key, component in components.items():
        component.load_state_dict(checkpoint[key])
    tn.set_rng_state(checkpoint["rng"])
    losses += train(loader, EPOCHS - 1, **components)

    assert losses == expected
    assert save(components, tmp_path / "resumed").read_bytes() == uninterrupted.read_bytes()
