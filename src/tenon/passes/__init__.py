"""Portable passes. Each is a function from a graph to one that gives the same results."""

from collections.abc import Callable, Collection, Iterator

from tenon.core.errors import ArgumentError
from tenon.graph.ir import Graph
from tenon.passes.eliminate_common_subexpressions import eliminate_common_subexpressions
from tenon.passes.eliminate_dead_code import eliminate_dead_code
from tenon.passes.fold_batch_norm import fold_batch_norm
from tenon.passes.fold_constants import fold_constants
from tenon.passes.fuse_attention import fuse_attention
from tenon.passes.fuse_batch_norm import fuse_batch_norm
from tenon.passes.fuse_bottlenecks import fuse_bottlenecks
from tenon.passes.fuse_epilogues import fuse_epilogues
from tenon.passes.fuse_gelu import fuse_gelu
from tenon.passes.fuse_layer_norm import fuse_layer_norm
from tenon.passes.group_elementwise import group_elementwise
from tenon.passes.merge_products import merge_products
from tenon.passes.narrow_to_slices import narrow_to_slices
from tenon.passes.simplify import simplify
from tenon.passes.subgraphs import everywhere

# In the order in which they run.
PASSES: dict[str, Callable[[Graph], Graph]] = {
    function.__name__: function
    for function in (
        eliminate_dead_code,
        simplify,
        eliminate_common_subexpressions,
        fold_batch_norm,
        fuse_batch_norm,
        fuse_layer_norm,
        fuse_gelu,
        fuse_attention,
        fuse_epilogues,
        fuse_bottlenecks,
        narrow_to_slices,
        merge_products,
        group_elementwise,
        fold_constants,
    )
}


def checked_names(disabled: Collection[str]) -> frozenset[str]:
    names = frozenset([disabled] if isinstance(disabled, str) else disabled)
    if unknown := sorted(map(repr, names - PASSES.keys())):
        raise ArgumentError(f"there is no pass {unknown[0]}. Choose among {', '.join(PASSES)}.")
    return names


def stages(graph: Graph, disabled: Collection[str] = ()) -> Iterator[tuple[str, Graph]]:
    """Each pass that runs, with the graph that it leaves."""
    for name, function in PASSES.items():
        if name not in disabled:
            graph = everywhere(function, graph)
            yield name, graph


def optimize(graph: Graph, disabled: Collection[str] = ()) -> Graph:
    return [graph, *(stage for _, stage in stages(graph, disabled))][-1]
