"""Shared code of the model importers. Nothing here needs an extra.

A front end, such as `tenon.onnx`, holds a file reader and a table of ops. Its reader turns a file
into an `ImportedModel`, and it registers that reader for a `FileFormat`. `Predictor`,
`tenon convert` and `ImportedModule` then work on its files.

`import tenon` imports the registry, so this module imports nothing.
"""
