SHELL := bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
BIN := .venv/bin
# The instruction sets to compile. `make ISAS=avx2` builds faster, but runs only on AVX2 CPUs.
ISAS ?= baseline;avx2;avx512
# The release of oneDNN that `make onednn-latest` takes from conda-forge.
ONEDNN ?= 3.13
MICROMAMBA ?= micromamba
SOURCES := CMakeLists.txt $(shell find cmake include plugins runtime -type f)
C_FILES := $(filter %.c %.cpp %.h %.hpp,$(SOURCES) $(shell find benchmarks examples tests tools -type f))

.PHONY: help demo demo-md test sanitize onednn-latest sweep arm wheel lint format derive docs bench gpu apps optimum paddle deepmd deepmd-torch dpgen build clean

help: ## List these tasks
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: .venv/with-examples ## Classify a photo with a pretrained ResNet
	$(BIN)/python examples/demo.py

demo-md: .venv/with-md ## Train a potential for copper, and run it in LAMMPS
	$(BIN)/python examples/copper.py

test: .venv/with-test ## Run the tests; ARGS goes to pytest
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile -rfEs $(ARGS)

sanitize: .venv/with-test ## Test the C++ under the address and undefined-behaviour sanitizers
	$(BIN)/python -m tools.sanitize

sweep: .venv/with-test ## Compare the kernels with float64 at real sizes; ARGS goes to the sweep
	$(BIN)/python -m tools.sweep $(ARGS)

onednn-latest: .venv/build-tools .venv/extra-test build/onednn-$(ONEDNN)/lib/libdnnl.so ## Test the kernels on a current oneDNN; ARGS goes to tools.kernels
	$(BIN)/python -m tools.onednn_latest build/onednn-$(ONEDNN) $(ONEDNN) --isas "$(ISAS)" $(ARGS)

arm: .venv/built ## Cross-compile libtenon for Arm, and run model files on it under qemu
	$(BIN)/python -m tools.arm

wheel: .venv/with-wheel ## Build a portable wheel, which needs no compiler, into dist
	$(BIN)/python -m tools.wheel dist --isas "$(ISAS)"

lint: .venv/with-test .venv/with-lint ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: .venv/with-lint ## Format the Python and the C++
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(C_FILES)

derive: .venv/with-test ## Rewrite the stubs and the support table, and add to the API snapshot
	$(BIN)/python -m tools.derive
	$(BIN)/python -m tools.api
	$(BIN)/python -m tools.absent

docs: .venv/with-test ## Build the manual into build/manual
	$(BIN)/mkdocs build --strict

bench: .venv/with-bench apps optimum paddle deepmd ## Time Tenon beside its peers; ARGS goes to the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.paddle_models)

gpu: .venv/with-test .venv/with-cuda ## On a GPU: check every op there, and time cumsum
	TENON_TEST_GPU=1 $(BIN)/pytest tests/cuda $(ARGS)
	$(BIN)/python -m benchmarks.cuda

apps: build/apps ## Install RapidOCR, fastembed and Piper, which some tests and benchmarks run

optimum: build/optimum ## Install Optimum, which exports the decoder that the benchmarks time

paddle: build/paddle/installed ## Install Paddle, the peer of some benchmarks

deepmd: build/deepmd/bin/dp ## Install DeePMD-kit, the peer of some tests and benchmarks

deepmd-torch: build/deepmd-torch/bin/dp ## Install DeePMD-kit's PyTorch backend, which the benchmarks then time too

dpgen: build/dpgen/bin/dpgen ## Install DP-GEN, which one test and one benchmark run

build: .venv/built ## Compile the runtime, and install the checkout into .venv

clean: ## Remove the environment and all build outputs
	rm -rf .venv build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip

# conda-forge has several builds of each release. Tenon needs the one that runs on OpenMP.
build/onednn-$(ONEDNN)/lib/libdnnl.so:
	@command -v $(MICROMAMBA) > /dev/null || \
	  { echo "$(MICROMAMBA) was not found. Install it, or pass MICROMAMBA=conda."; exit 1; }
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath build/onednn-$(ONEDNN)) \
	  --override-channels --channel conda-forge "onednn=$(ONEDNN).*=omp*"

# DeePMD-kit needs a different LAMMPS from Tenon's, so it gets its own environment.
build/deepmd/bin/dp:
	$(PYTHON) -m venv build/deepmd
	build/deepmd/bin/pip install --quiet --no-compile "deepmd-kit[cpu,lmp]==3.2.0"

# Its pair style crashes without CUDA 12's runtime library, even on a CPU.
build/deepmd-torch/bin/dp:
	$(PYTHON) -m venv build/deepmd-torch
	build/deepmd-torch/bin/pip install --quiet --no-compile "deepmd-kit[torch,lmp]==3.2.0" \
	  nvidia-cuda-runtime-cu12

# These run on the NumPy and the ONNX Runtime of .venv, so their other requirements are listed here.
build/apps: | $(BIN)/python
	rm -rf $@.partial
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@.partial \
	  rapidocr-onnxruntime==1.4.4 rapidocr-paddle==1.4.5 opencv-python-headless pyclipper shapely six \
	  fastembed==0.10.0 "tokenizers<1" loguru mmh3 py-rust-stemmers \
	  requests certifi charset-normalizer urllib3 piper-tts==1.8.0 pathvalidate
	mv $@.partial $@

# Optimum needs older Hugging Face packages than .venv has, and runs on its PyTorch.
build/optimum: | $(BIN)/python
	rm -rf $@.partial
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@.partial \
	  optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 huggingface-hub==0.36.2 \
	  tokenizers==0.22.2 regex requests certifi charset-normalizer urllib3
	mv $@.partial $@

# The tests check that programs for Paddle run without it, so it gets its own environment.
build/paddle/installed:
	$(PYTHON) -m venv build/paddle
	build/paddle/bin/pip install --quiet --no-compile paddlepaddle==3.2.2 setuptools pyyaml tqdm
	@touch $@

# DP-GEN has many dependencies that nothing else needs.
build/dpgen/bin/dpgen:
	$(PYTHON) -m venv build/dpgen
	build/dpgen/bin/pip install --quiet --no-compile dpgen==0.14.0 dpdispatcher==1.1.0

# $(call install,NAME) installs the requirements of an extra in pyproject.toml, or of the build.
install = $(BIN)/python tools/requirements.py $(1) | \
  $(BIN)/pip install --quiet --no-compile -r /dev/stdin

.venv/build-tools: pyproject.toml | $(BIN)/python
	$(call install,build)
	$(BIN)/pip install --quiet cmake ninja
	@touch $@

.venv/built: .venv/build-tools $(SOURCES)
	@echo "Compiling Tenon's runtime. The first time, this takes some minutes."
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --editable . \
	  -C build-dir=build/runtime -C "cmake.define.TENON_INSTRUCTION_SETS=$(ISAS)"
	@touch $@

.PRECIOUS: .venv/with-% .venv/extra-%
.venv/with-%: .venv/built .venv/extra-%
	@touch $@

.venv/extra-%: pyproject.toml | $(BIN)/python
	$(call install,$*)
	@touch $@
