site_name: Tenon
site_dir: build/manual
use_directory_urls: false
theme: readthedocs
hooks: [tools/manual.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Inference:
      - Running models: deployment.md
      - Quantisation: quantization.md
      - ONNX models: onnx.md
      - Paddle models: paddle.md
      - Compiling: graphs.md
      - From C and C++: c-api.md
      - Images: vision.md
  - Training:
      - Training a model: training.md
      - Checkpoints: checkpoints.md
      - Distributed training: distributed.md
      - On a GPU: cuda.md
  - Molecular dynamics:
      - Potentials: molecular-dynamics.md
      - LAMMPS: lammps.md
      - Training potentials: training-potentials.md
      - DP-GEN: dp-gen.md
      - Extended xyz files: extended-xyz.md
      - Scripts that import deepmd: deepmd-python.md
  - Existing programs: exec.md
  - Custom ops: custom-ops.md
  - Coming from:
      - PyTorch: from-pytorch.md
      - Paddle: from-paddle.md
      - DeePMD-kit: from-deepmd.md
  - Reference:
      - Tensors: tensors.md
      - Backends: backends.md
      - Python API: api.md
      - Ops: ops.md
      - ONNX ops: onnx-ops.md
      - Command line: commands.md
      - File format: format.md
      - Benchmarks: benchmarks.md
  - Development:
      - Architecture: architecture.md
      - Testing: testing.md
      - Contributing: CONTRIBUTING.md
