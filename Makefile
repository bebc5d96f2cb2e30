PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DEMO = examples/output/detr
KERNEL_TESTS ?= tests/kernels/test_variants.py tests/kernels/test_maps.py tests/kernels/test_network.py tests/kernels/test_blocks.py tests/kernels/test_staged_winograd.py tests/graph/test_onnx_mutants.py::test_mutants

.PHONY: demo serve test lint oclgrind test-docs test-peers test-drivers test-nvidia test-lowest check-wheels benchmarks benchmark-networks fuzz soak

demo: $(VENV)/.demo $(DEMO)/detr-resnet-50.onnx
	$(BIN)/clserve predict $(DEMO)/detr-resnet-50.onnx "$(or $(PHOTO),$(DEMO)/coffee.jpg)" -o examples/output
	$(BIN)/clserve serve --models $(DEMO)/detr-resnet-50.onnx $(ARGS)

$(DEMO)/detr-resnet-50.onnx: examples/detr_onnx.py | $(VENV)/.demo
	$(BIN)/python examples/detr_onnx.py $(DEMO)

serve: $(VENV)/.server
	$(BIN)/clserve serve $(ARGS)

# With worksteal, a folder's tests mostly stay on one worker, which alone starts their servers and loads their kernels.
test: $(VENV)/.test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Oclgrind exits with 0 whatever it finds, so its log must be empty. It lacks intrinsics that inlining and optimising
# bring in, and the options that turn those off are no part of a stored binary's key.
oclgrind: $(VENV)/.test
	rm -rf $(VENV)/oclgrind && mkdir $(VENV)/oclgrind
	CLSERVE_DEVICE=oclgrind CLSERVE_CACHE_DIR=$(VENV)/oclgrind \
		oclgrind --data-races --log $(VENV)/oclgrind/log --build-options "-cl-opt-disable -Dalways_inline=unused" \
		$(BIN)/pytest $(KERNEL_TESTS) $(ARGS)
	@cat $(VENV)/oclgrind/log
	test ! -s $(VENV)/oclgrind/log

test-docs: $(VENV)/.test
	$(BIN)/pytest tests/docs/test_examples.py $(ARGS)

test-peers: $(VENV)/.test $(VENV)/.peers
	$(BIN)/pytest tests/peers/test_*.py $(ARGS)

# PoCL 7's usual way of running work-groups crashes on select's kernels for GPUs, which only these tests give it.
test-drivers: $(VENV)/.test $(VENV)/drivers
	for driver in rusticl intel pocl7; do .ci/drivers $$driver -m clserve doctor $(DOCTOR) || exit; done
	.ci/drivers rusticl -m pytest -n 2 tests/devices/test_as_gpus.py -k "not doctor" $(ARGS)
	.ci/drivers intel -m pytest -n 2 tests/devices/test_as_gpus.py -k "yolo or winograd or doctor and not 128" $(ARGS)
	POCL_WORK_GROUP_METHOD=cbs .ci/drivers pocl7 -m pytest -n 2 tests/devices/test_as_gpus.py \
		-k "(yolo or doctor) and integrated" $(ARGS)
	.ci/drivers intel -m pytest tests/devices/sub_groups.py $(ARGS)
	.ci/drivers pocl7 -m pytest tests/devices/sub_groups.py -k "not any_size" $(ARGS)
	.ci/drivers rusticl -m pytest tests/devices/sub_groups.py -k "standard or tuning" $(ARGS)
	CLSERVE_DEVICE=bundled SECOND_DEVICE=debian $(BIN)/pytest tests/engine/test_several_devices.py $(ARGS)
	$(BIN)/python -m tests.devices.offline_compilers

test-nvidia: $(VENV)/.test
	$(BIN)/pytest -n 4 tests/devices/tensor_cores.py $(ARGS)

$(VENV)/drivers: | $(BIN)/python
	VENV=$(VENV) .ci/drivers install

# As in the images, the only OpenCV is the headless one.
test-lowest: $(VENV)/.lint
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/lowest
	echo opencv-python > $(VENV)/lowest/excluded
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct --editable '.[all]' \
		--excludes $(VENV)/lowest/excluded
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest httpx2 onnxruntime pillow-heif pytest
	$(VENV)/lowest/bin/pytest -W ignore::DeprecationWarning:typer tests/api tests/models/test_images.py \
		tests/cli/test_video_display.py tests/cli/test_video_tracks.py tests/client/test_supervision.py $(ARGS)

check-wheels: $(VENV)/.lint
	for platform in aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc; do \
		MACOSX_DEPLOYMENT_TARGET=14 $(BIN)/uv pip compile --quiet pyproject.toml --extra all --only-binary :all: \
			--python-version 3.12 --python-platform $$platform >/dev/null || exit; \
	done

fuzz: $(VENV)/.test $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

soak: $(VENV)/.test $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks.soak $(ARGS)

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

benchmark-networks: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks --only models networks jobs $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
