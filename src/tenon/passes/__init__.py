"""Graph optimisations that hold on any machine.

Each pass is a function that takes a graph and returns another with the same results.
"""

from collections.abc import Callable, Collection, Iterator

from tenon.core.errors import ArgumentError
from tenon.graph.ir import Graph
from tenon.passes.eliminate_common_subexpressions import eliminate_common_subexpressions
from tenon.passes.eliminate_dead_code import eliminate_dead_code
from tenon.passes.fold_batch_norm import fold_batch_norm
from tenon.passes.fold_channel_gates import fold_channel_gates
from tenon.passes.fold_constants import fold_constants
from tenon.passes.fold_padding import fold_padding
from tenon.passes.fuse_attention import fuse_attention
from tenon.passes.fuse_batch_norm import fuse_batch_norm
from tenon.passes.fuse_bottlenecks import fuse_bottlenecks
from tenon.passes.fuse_epilogues import fuse_epilogues
from tenon.passes.fuse_gelu import fuse_gelu
from tenon.passes.fuse_integer_ops import fuse_integer_ops
from tenon.passes.fuse_layer_norm import fuse_layer_norm
from tenon.passes.fuse_quantized_layers import fuse_quantized_layers
from tenon.passes.fuse_requantization import fuse_requantization
from tenon.passes.fuse_resize import fuse_resize
from tenon.passes.fuse_rms_norm import fuse_rms_norm
from tenon.passes.fuse_rotary_embedding import fuse_rotary_embedding
from tenon.passes.group_elementwise import group_elementwise
from tenon.passes.merge_products import merge_products
from tenon.passes.narrow_to_slices import narrow_to_slices
from tenon.passes.simplify import simplify
from tenon.passes.subgraphs import apply_recursively

# The passes by name, in the order in which they run.
PASSES: dict[str, Callable[[Graph], Graph]] = {
    run_pass.__name__: run_pass
    for run_pass in (
        eliminate_dead_code,
        simplify,
        eliminate_common_subexpressions,
        fuse_integer_ops,
        fold_padding,
        fold_batch_norm,
        fuse_batch_norm,
        fuse_layer_norm,
        fuse_rms_norm,
        fuse_rotary_embedding,
        fuse_gelu,
        fuse_attention,
        fuse_epilogues,
        fuse_quantized_layers,
        fuse_requantization,
        fuse_bottlenecks,
        fold_channel_gates,
        fuse_resize,
        narrow_to_slices,
        merge_products,
        group_elementwise,
        fold_constants,
    )
}


def validate_pass_names(names: Collection[str]) -> frozenset[str]:
    """The names as a set. A single string counts as one name, and an unknown name raises."""
    unique = frozenset([names] if isinstance(names, str) else names)
    if unknown := sorted(map(repr, unique - PASSES.keys())):
        raise ArgumentError(f"there is no pass {unknown[0]}. Choose among {', '.join(PASSES)}.")
    return unique


def passes_after(name: str) -> list[str]:
    """The names of the passes that run after this one."""
    names = list(PASSES)
    return names[names.index(name) + 1 :]


def run_passes(graph: Graph, disabled: Collection[str] = ()) -> Iterator[tuple[str, Graph]]:
    """Run the enabled passes one by one, and yield the name and the result of each."""
    for name, run_pass in PASSES.items():
        if name not in disabled:
            graph = apply_recursively(run_pass, graph)
            yield name, graph


def optimize(graph: Graph, disabled: Collection[str] = ()) -> Graph:
    """The graph after all passes that are not disabled."""
    for _, result in run_passes(graph, disabled):
        graph = result
    return graph
