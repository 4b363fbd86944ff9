"""DeePMD-kit's models, in each of its formats."""

from google.protobuf import text_format

from tenon.md import Potential, formats
from tenon.md.formats import graphdef
from tests.md.formats_cases import content
from tests.md.reference import random_config
from tests.md.torch_cases import files as torch_files
from tools.fuzz import mutations
from tools.fuzz.targets.base import Target

TINY = dict(sel=(1, 2), neuron=(2,), axis_neuron=1, fitting_neuron=(2,), numb_fparam=1)


def targets(folder):
    formats.write(random_config(0, **TINY), path := folder / "original.yaml")
    text = text_format.MessageToBytes(graphdef.parse(content("compressed.pb")))
    for name, share, data, mutation in [
        ("pb:bytes", 30, content("options.pb"), mutations.raw),
        ("pb:nodes", 5, content("options.pb"), mutations.nodes),
        ("pb:nodes-of-tables", 5, content("float32-compressed.pb"), mutations.nodes),
        ("pb:text", 0.2, text, mutations.words),
        ("pth:bytes", 20, content("options.pth"), mutations.raw),
        ("pth:pickle", 30, content("compressed.pth"), mutations.pickle),
        ("pth:dpa1", 10, torch_files("v2")["pth"], mutations.pickle),
        ("pt:pickle", 10, torch_files("hybrid")["pt"], mutations.pickle),
        ("yaml:bytes", 20, path.read_bytes(), mutations.raw),
        ("yaml:words", 8, path.read_bytes(), mutations.words),
        ("dp:bytes", 0.3, content("compressed.dp"), mutations.raw),
    ]:
        yield Target(name, share, data, mutation, Potential.load)
