# A thin layer over CMake. `make help` lists the targets.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc 2>/dev/null || echo 2)
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
ISA_LEVELS ?=
FUZZ_SECONDS ?= 6
GPU_PYTHON ?= python3

# Expanded late, so that they see what a set-up step has just installed.
PYTHON = $(shell scripts/python-env.sh --path)
C_FILES = $(filter-out tests/released/%,$(shell find $(wildcard include src tests examples bench) \
	-name '*.[ch]' -o -name '*.cc' -o -name '*.cu' -o -name '*.cuh'))
# What is in a cuda/ folder is compiled only where there is a toolkit.
TIDY_FILES = $$(printf '%s\n' $(filter %.c %.cc %.cu,$(C_FILES)) | \
	if grep -q SW_HAVE_CUDA=1 $(BUILD)/compile_commands.json; then cat; else grep -v /cuda/; fi)

# $(call configure,folder,options): a folder keeps the generator that it was made with.
configure = cmake -S . -B $(1) --log-level=WARNING $(2) $(CMAKE_FLAGS) \
	$$(test -f $(1)/CMakeCache.txt || ! command -v ninja >/dev/null || echo -GNinja)
compile = cmake --build $(1) -j $(JOBS)
ctest = cd $(1) && ctest --output-on-failure --no-tests=error -j $(JOBS)
# A file's tests stay in one process, since they share fixtures.
pytest = SHARDWRIGHT_BUILD="$(abspath $(BUILD))" "$(PYTHON)" -m pytest -n $(JOBS) --dist loadfile \
	--no-loadscope-reorder

.PHONY: all install test test-c test-python sanitize tsan fuzz lint format demo clean help
.PHONY: bench bench-data bench-details bench-plan bench-checkpoint bench-publish bench-recovery soak
.PHONY: bench-lora bench-torch bench-traffic bench-hosts test-mpi-builds test-arm bench-profile examples
.PHONY: bench-quality test-numerics test-lower-isa test-each-isa test-oldest-torch
.PHONY: gpu-kit test-gpu bench-gpu bench-launches
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all: ## build/shardwright and build/libshardwright.so
	@$(call configure,$(BUILD))
	@$(call compile,$(BUILD)) --target shardwright_command shardwright_library

install: all ## the command, library, headers and package files, under DESTDIR and PREFIX
	DESTDIR="$(DESTDIR)" cmake --install $(BUILD) --prefix "$(PREFIX)"

examples: all ## the programs of examples/, in build/examples/
	@$(call compile,$(BUILD)) --target example_programs

demo: packages-demo helper-env all ## set up, then train a small BERT on two ranks
	@scripts/demo.sh $(BUILD)

test: test-c test-python ## set up, then run all tests

test-c: packages-test ## the C tests, which are the quick part
	@$(call configure,$(BUILD),-DSW_BUILD_TESTS=ON)
	@$(call compile,$(BUILD))
	$(call ctest,$(BUILD))

test-python: packages-test python-env bench-tools ## the tests against PyTorch and transformers
	$(pytest) $(PYTEST_FLAGS)

OLDEST_TORCH_TESTS = $(addprefix tests/python/binding/test_,structure.py resemblance.py)

test-oldest-torch: PYTHON = $(shell scripts/python-env.sh --oldest --path)
test-oldest-torch: packages-test all ## a short list of the binding's tests, on the oldest PyTorch
	@scripts/python-env.sh --oldest
	$(pytest) $(OLDEST_TORCH_TESTS) $(PYTEST_FLAGS)

NUMERIC_C = nn_test_kernels nn_test_gradients models_test_runner models_test_same_bits device_test_kernels \
	optim_test_algorithms optim_test_step
NUMERIC_PYTHON = $(addprefix tests/python/,test_training.py test_causal_models.py test_same_bits.py \
	test_cuda_training.py test_released.py::test_its_run_resumes_on_other_ranks binding/test_fused.py)
NUMERIC_MARKS = not hub
LOWER_ISA_MARKS = not hub and not more_layouts

test-numerics: packages-test python-env ## the C and Python tests whose results depend on rounding
	@$(call configure,$(BUILD),-DSW_BUILD_TESTS=ON)
	@$(call compile,$(BUILD))
	$(call ctest,$(BUILD)) -R "^($$(echo $(NUMERIC_C) | tr ' ' '|'))$$"
	$(pytest) -m "$(NUMERIC_MARKS)" $(NUMERIC_PYTHON) $(PYTEST_FLAGS)

# Of the levels below the best it takes avx2, which most processors have, or else the baseline.
test-lower-isa: packages-test all ## test-numerics at a second level of SHARDWRIGHT_MAX_ISA
	@levels=$$(scripts/isa-levels.sh $(BUILD)) || exit; \
	level=$$(echo "$$levels" | sed '$$d' | head -n 2 | tail -n 1); \
	if [ -z "$$level" ]; then echo "Skipped: this processor has only one level."; exit; fi; \
	echo "=== SHARDWRIGHT_MAX_ISA=$$level"; \
	SHARDWRIGHT_MAX_ISA=$$level $(MAKE) test-numerics NUMERIC_MARKS="$(LOWER_ISA_MARKS)"

test-each-isa: packages-test all ## all tests at each level that this machine has, or at ISA_LEVELS
	@levels=$$(scripts/isa-levels.sh $(BUILD)) || exit; failed=; \
	for level in $(ISA_LEVELS); do echo "$$levels" | grep -qx "$$level" || \
		{ echo "This machine has no $$level, but only:" $$levels >&2; exit 2; }; done; \
	for level in $(or $(ISA_LEVELS),$$levels); do \
		echo "=== SHARDWRIGHT_MAX_ISA=$$level"; \
		SHARDWRIGHT_MAX_ISA=$$level $(MAKE) -k test || failed="$$failed $$level"; \
	done; [ -z "$$failed" ] || { echo "Tests failed at:$$failed" >&2; exit 1; }

soak: packages-test python-env all ## kill and resume 100 runs, lose 1,000 ranks, follow docs/fine-tuning.md, and run whole sweeps
	SW_TEST_SOAK=1 SW_TEST_KILLS=100 SW_TEST_LOSSES=1000 SHARDWRIGHT_BUILD="$(abspath $(BUILD))" "$(PYTHON)" -m pytest -s \
		tests/python/test_checkpoint_kills.py tests/python/test_lost_ranks.py \
		$$(grep -rl --include='test_*.py' support.soak tests/python | sort)
	SW_TEST_SEEDS=1 $(MAKE) sanitize tsan test-lower-isa LOWER_ISA_MARKS="not hub"

SANITIZED = -DSW_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_C_FLAGS_SANITIZE=-O1
ASAN = -DSW_SANITIZE=address,undefined

sanitize: packages-test ## the C tests under AddressSanitizer and UBSan
	@$(call configure,$(BUILD)-asan,$(SANITIZED) $(ASAN))
	@$(call compile,$(BUILD)-asan) --target c_tests
	$(call ctest,$(BUILD)-asan)

THREADED_LAYERS = base comm engine optim checkpoint data
# Long sweeps over layouts and types, whose use of threads other tests have too. The soak runs them.
TSAN_SKIPS = $(if $(SW_TEST_SEEDS),,-E 'checkpoint_test_(meshes|masterless)|optim_test_bf16_state')

tsan: packages-test ## the C tests of the threaded layers under ThreadSanitizer
	@$(call configure,$(BUILD)-tsan,$(SANITIZED) -DSW_SANITIZE=thread)
	@$(call compile,$(BUILD)-tsan) --target $(THREADED_LAYERS:%=%_tests)
	$(call ctest,$(BUILD)-tsan) -L "^($$(echo $(THREADED_LAYERS) | tr ' ' '|'))$$" $(TSAN_SKIPS)

fuzz: packages-test ## each libFuzzer target for FUZZ_SECONDS
	@$(call configure,$(BUILD)-fuzz,$(SANITIZED) $(ASAN) \
		-DSW_BUILD_TESTS=OFF -DSW_BUILD_FUZZERS=ON -DCMAKE_C_COMPILER=clang)
	@$(call compile,$(BUILD)-fuzz) --target fuzzers
	FUZZ_SECONDS=$(FUZZ_SECONDS) && export FUZZ_SECONDS && $(call ctest,$(BUILD)-fuzz)

# $(call test_variant,name,options,test,pattern): unoptimised, since that builds fastest.
test_variant = $(call configure,$(BUILD)/$(1),-DSW_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None $(2)) && \
	$(call compile,$(BUILD)/$(1)) --target $(3) && $(BUILD)/$(1)/tests/c/$(3) '$(4)'

test-mpi-builds: packages-test ## the transport's tests with MPICH, and a build without MPI
	@$(call test_variant,mpich,-DMPI_EXECUTABLE_SUFFIX=.mpich,comm_test_conformance,mpi*)
	@$(call test_variant,no-mpi,-DSW_WITH_MPI=OFF,engine_test_failures,a_launcher_*)

ARM_LAYERS = base device comm engine optim nn models
ARM_SOURCES = $(filter-out %/onednn.c,$(shell find $(ARM_LAYERS:%=src/%) -name '*.c' -not -path '*/cuda/*')) \
	$(filter-out %/suite.c $(wildcard tests/c/nn/test_*),$(wildcard tests/c/nn/*.c)) \
	tests/c/models/short_run.c tests/c/nn/cross/main.c

test-arm: packages-arm ## the NEON kernels against their reference and the recorded digest, under qemu-user
	@scripts/arm-libraries.sh $(BUILD)/arm
	@aarch64-linux-gnu-gcc -std=c11 -O3 -Wall -Wextra -Werror -Wno-format-truncation -static \
		-ffp-contract=off -fno-math-errno -fno-trapping-math -fsigned-char -D_GNU_SOURCE '-DSW_VERSION_STRING="test"' \
		-Iinclude -Isrc -Itests/c -isystem $(BUILD)/arm/usr/include $(ARM_SOURCES) \
		-L$(BUILD)/arm/usr/lib/aarch64-linux-gnu -ljansson -lxxhash -lm -pthread -o $(BUILD)/nn_test_arm
	qemu-aarch64 $(BUILD)/nn_test_arm

gpu-kit: ## gpu-kit.tar.gz, which carries the build to a machine with a GPU
	@JOBS=$(JOBS) CMAKE_FLAGS='$(CMAKE_FLAGS)' scripts/gpu-kit.sh $(BUILD)-gpu

with_gpu_libraries = scripts/with-gpu-libraries.sh "$(GPU_PYTHON)"

test-gpu: gpu-kit ## the tests that need a GPU, with the PyTorch of GPU_PYTHON
	@$(with_gpu_libraries) scripts/test-gpu.sh $(BUILD)-gpu/kit "$(GPU_PYTHON)"

lint: packages-test packages-lint python-env ## clang-format, clang-tidy, ruff and mypy
	@$(call configure,$(BUILD),-DSW_BUILD_TESTS=ON)
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m mypy
	@echo clang-tidy; printf '%s\n' $(TIDY_FILES) | \
		xargs -P $(JOBS) -n 4 clang-tidy -p $(BUILD) --quiet --extra-arg=-fno-caret-diagnostics

format: packages-lint python-env ## rewrite the C and Python files in the project's style
	@clang-format -i $(C_FILES)
	"$(PYTHON)" -m ruff check --select I --fix --quiet
	"$(PYTHON)" -m ruff format

bench_flags = --shardwright $(BUILD)/shardwright --out $(BUILD)/bench $(BENCH_FLAGS)

bench: packages-bench python-env bench-tools ## speed and memory beside PyTorch; see BENCH_FLAGS=--help
	"$(PYTHON)" -m bench.training $(bench_flags)

bench-torch: packages-bench python-env all ## the PyTorch binding beside FSDP2
	"$(PYTHON)" -m bench.binding $(bench_flags)
	"$(PYTHON)" -m bench.rank_memory $(bench_flags)

bench-lora: packages-bench python-env all ## LoRA on chats beside TRL with PEFT
	"$(PYTHON)" -m bench.lora $(bench_flags)

bench-recovery: packages-bench python-env all ## what losing a rank costs
	"$(PYTHON)" -m bench.recovery $(bench_flags)

bench-quality: packages-demo python-env all ## held-out loss with int8 products, and with bf16 moments
	"$(PYTHON)" -m bench.quality $(bench_flags)

bench-details: packages-bench python-env all ## waiting, scaling, start-up, attention and a 1 B Llama
	"$(PYTHON)" -m bench.details $(bench_flags)

bench-profile: packages-profile python-env all ## where a step's time goes, by perf
	"$(PYTHON)" -m bench.step_profile $(bench_flags)

bench-plan: packages-bench python-env all ## the memory that `plan` predicts beside the measured one
	"$(PYTHON)" -m bench.plan_memory $(bench_flags)

bench-traffic: packages-bench python-env bench-tools ## bytes sent, and the exact reduction's cost
	"$(PYTHON)" -m bench.traffic $(bench_flags)

bench-hosts: packages-hosts python-env all ## several hosts with limited links, beside FSDP2
	"$(PYTHON)" -m bench.hosts $(bench_flags)

bench-checkpoint: python-env bench-tools ## saving and loading beside torch.distributed.checkpoint
	"$(PYTHON)" -m bench.checkpoint $(bench_flags)

bench-data: packages-bench python-env all ## tokenizing speed beside tokenizers, and memory by corpus size
	"$(PYTHON)" -m bench.data $(bench_flags)

bench-gpu: gpu-kit ## BERT-base and GPT-2 on a GPU beside PyTorch, eager and compiled
	$(with_gpu_libraries) "$(GPU_PYTHON)" -m bench.gpu --shardwright $(BUILD)-gpu/kit/shardwright \
		--out $(BUILD)/bench $(BENCH_FLAGS)

bench-launches: packages-test ## the launches and bytes of a step of GPT-2, counted with nvcc and no GPU
	@$(call configure,$(BUILD),-DSW_BUILD_TESTS=ON)
	@$(call compile,$(BUILD)) --target cuda_count_step
	@$(BUILD)/tests/cuda/nn/cuda_count_step

bench-publish: python-env ## write the figures of those into docs/
	"$(PYTHON)" -m bench.publish --out $(BUILD)/bench

clean: ## remove the build folders
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan $(BUILD)-fuzz $(BUILD)-gpu gpu-kit.tar.gz

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 18

packages-%:
	@scripts/install-packages.sh $*

.PHONY: python-env helper-env bench-tools
bench-tools: all
	@$(call compile,$(BUILD)) --target product_rate engine_step checkpoint_ranks

python-env:
	@scripts/python-env.sh

helper-env:
	@scripts/helper-env.sh
