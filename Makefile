PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint fuzz bench

demo: .venv/.installed
	$(BIN)/lowtide demo

# The workers share the cores, so their idle threads must not spin.
test: .venv/.installed-dev
	$(BIN)/lit -sv tests/lit
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n auto

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/.installed-dev
	$(BIN)/python tests/fuzz/fuzz.py
	$(BIN)/python tests/frontends/pytorch/op_db.py

# The kernel libraries go in without their dependencies, which would replace PyTorch and Triton with builds for a GPU.
# PATH must lead to llama.cpp's llama-bench, llama-quantize and convert_hf_to_gguf.py, built for this CPU.
bench: .venv/.installed-dev
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/pip install -q --no-deps liger-kernel fla-core vllm
	MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE $(BIN)/pip install -q --no-deps --no-build-isolation mamba-ssm
	$(BIN)/python benchmarks/run.py --chart docs/speed.png
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/first_calls.py
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/run_engines.py --chart docs/engines.png
	$(BIN)/python benchmarks/run_models.py
	$(BIN)/python benchmarks/attention.py
	$(BIN)/python benchmarks/changing_shapes.py
	$(BIN)/python benchmarks/compile_models.py
	$(BIN)/python benchmarks/check_models.py
	$(BIN)/python benchmarks/check_exports.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/c_kernels.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
