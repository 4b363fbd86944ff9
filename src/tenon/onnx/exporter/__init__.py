"""Writes graphs as ONNX models.

`builder` emits ONNX nodes and computes dynamic sizes. `translation` walks a graph, and applies the
rule that `rules` has for each primitive op. `composites` keeps composite ops whole where ONNX has
an op for them. `model` and `files` assemble the result and write it.
"""
