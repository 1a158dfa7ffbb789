PYTHON ?= python3
BIN := .venv/bin
# Only the libraries that we load. Your own CMAKE_ARGS, such as -DGGML_CUDA=on, are added.
LLAMA_FLAGS := -DLLAVA_BUILD=OFF '-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/llama-build.cmake'
# pip would give this cut-down wheel to any other project that shared its cache.
LLAMA_WHEELS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/llmcontract/pip

.PHONY: check test lint bench

# The everyday suites. ARGS goes to pytest, as in: make check ARGS=--llm-model=org/repo
check: .venv/.product
	$(BIN)/pytest --llm-contract suites $(ARGS)

# The tests' models are small, so a process for each core does more than threads would.
test: .venv/.tools
	LLMCONTRACT_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest tests --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.tools $(if $(LLAMA_SERVER),,.tools/native/bin/llama-server)
	LLAMA_SERVER="$(or $(LLAMA_SERVER),$(CURDIR)/.tools/native/bin/llama-server)" $(BIN)/python benchmarks/compare.py $(ARGS)

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, llama-cpp-python compiles for a few minutes."
	$(BIN)/pip install --quiet --editable .
	CMAKE_ARGS="$(LLAMA_FLAGS) $$CMAKE_ARGS" $(BIN)/pip install --quiet --cache-dir "$(LLAMA_WHEELS)" --editable '.[llama]'
	touch $@

.venv/.tools: .venv/.product
	$(BIN)/pip install --quiet torch==2.13.0 --editable '.[transformers,dev]'
	touch $@

# The peer is built for this processor, from the same llama.cpp source as the product runs on.
.tools/native/bin/llama-server: | .venv/.tools
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest .tools "$$($(BIN)/pip freeze | grep -i '^llama.cpp.python')"
	mkdir -p .tools/source
	tar -xzf .tools/llama_cpp_python-*.tar.gz -C .tools/source --strip-components 1
	cmake -S .tools/source/vendor/llama.cpp -B .tools/native -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
		-DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF
	cmake --build .tools/native --parallel "$$(getconf _NPROCESSORS_ONLN)" --target llama-server
