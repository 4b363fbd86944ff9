"""Reads the op that makes a descriptor's environment matrix from the coordinates."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import check_sel
from tenon.md.formats import common
from tenon.md.formats.frozen_graph.nets import LayerGraph
from tenon.md.formats.frozen_graph.patterns import expect
from tenon.md.formats.graphdef import Node

ENVIRONMENT_OPS = ("ProdEnvMatA", "ProdEnvMatR", "ProdEnvMatAMix")


class Environment:
    """The cutoffs, slots and statistics of one environment op."""

    def __init__(self, graph: LayerGraph, node: Node) -> None:
        self.graph = graph
        self.node = node
        self.is_mixed = node.op == "ProdEnvMatAMix"
        is_radial = node.op == "ProdEnvMatR"
        keys = ("sel", "rcut", "rcut_smth") if is_radial else ("sel_a", "rcut_r", "rcut_r_smth")
        sel, rcut, rcut_smth = (graph.attribute(node, key) for key in keys)
        if not is_radial and any(graph.attribute(node, "sel_r").list.i):
            raise common.unsupported("radial neighbours (sel_r)")
        self.sel = tuple(sel.list.i)
        check_sel(self.sel)
        expect(node, when=len(self.sel) == 1 or not self.is_mixed)
        # The op holds both cutoffs as float32, and subtracts them in float32.
        self.rcut_smth = float(np.float32(rcut_smth.f))
        self.rcut = self.rcut_smth + float(np.float32(rcut.f) - np.float32(rcut_smth.f))
        # The number of columns that the matrix has for each slot.
        self.columns = 1 if is_radial else 4
        self.mean_node, self.std_node = graph.inputs(node)[5:7]
        self.mean = self._read_statistic("mean", self.mean_node, 0.0)
        self.std = self._read_statistic("deviation", self.std_node, 1.0)
        self.num_types = len(self.mean)
        expect(node, when=self.is_mixed or self.num_types == len(self.sel))
        # True for each centre type and neighbour type whose rows the graph multiplies by zero.
        self.masked = np.zeros((self.num_types, self.num_types), bool)

    def _read_statistic(self, name: str, node: Node, default: float) -> Array:
        """Returns an array of shape (types, sections, columns). An empty section has `default`."""
        by_slot = self.graph.vector(node).reshape(-1, sum(self.sel), self.columns)
        return common.slots_to_sections(name, by_slot, self.sel, default)

    @property
    def geometry(self) -> dict[str, Any]:
        """The fields that the config of every kind of descriptor has."""
        return {"rcut": self.rcut, "rcut_smth": self.rcut_smth, "sel": self.sel}

    def output(self, port: int) -> Node:
        return self.node._replace(port=port)

    def match_columns(self, node: Node) -> tuple[int, int]:
        """Returns the first slot and the number of slots that `node` slices from the matrix."""
        graph = self.graph
        found = graph.require(node, "Slice(rows, begin, size)")
        rows = graph.skip_ops(found["rows"], "Slice")
        if masked := graph.match(rows, "Mul(rows, GatherV2(mask, _, 0))"):
            self.masked = graph.vector(masked["mask"]).reshape(self.masked.shape) == 0
            rows = masked["rows"]
        expect(rows, when=rows == self.node)
        begin, size = (int(graph.array(found[key])[-1]) for key in ("begin", "size"))
        expect(node, when=begin % self.columns == size % self.columns == 0)
        return begin // self.columns, size // self.columns

    def neighbour_type(self, node: Node) -> int:
        """Returns the neighbour type whose slots `node` slices from the matrix."""
        ends = np.cumsum(self.sel).tolist()
        sections = [(end - count, count) for end, count in zip(ends, self.sel, strict=True)]
        section = self.match_columns(node)
        expect(node, when=section in sections)
        return sections.index(section)
