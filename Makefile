PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile
# What rests on the inner loops is tested again without their compiled twin.
ON_BOTH_LOOPS := $(addprefix tests/,access broker client filter loops remoting store wire)
# What has to pass on macOS and Windows too.
ON_LAPTOPS := tests/client tests/testing tests/platforms/test_any_system.py
LIKE := PYTHONPATH=$(CURDIR)/tests/platforms/stand_ins STAND_IN
PYTHONS ?= build/python-3.10/bin/python build/python-3.15/bin/python

.PHONY: up test lint unit platforms wine installs interop interop-apache bench bench-pop bench-grpc overload scale failover simulate kills faults faults-elected soak fuzz clean

up: .venv/installed
	$(BIN)/txrocket up

test: lint
	$(PYTEST)
	TXROCKET_PURE_PYTHON=1 $(PYTEST) $(ON_BOTH_LOOPS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

unit: .venv/installed
	$(PYTEST) tests

platforms: .venv/installed
	$(LIKE)=macos $(PYTEST) $(ON_LAPTOPS) tests/platforms/macos_checks.py
	$(LIKE)=windows $(PYTEST) $(ON_LAPTOPS)

wine: .venv/installed
	tests/platforms/wine.sh $(ON_LAPTOPS)

installs: .venv/installed $(PYTHONS)
	PYTHONS="$(PYTHONS)" $(BIN)/pytest --verbose tests/platforms/install_checks.py

build/python-%/bin/python:
	micromamba create -yq -p $(CURDIR)/build/python-$* -c conda-forge python=$*

interop: .venv/installed
	$(BIN)/pytest interop

interop-apache: .venv/installed
	$(BIN)/pytest interop --servers=apache
	for folder in pop tools_5 sdks; do \
		unshare --net --map-root-user $(BIN)/python -m interop.harness.own_network \
			-m pytest interop/$$folder --servers=apache-5 || exit; \
	done

bench: .venv/installed
	$(BIN)/python -m benchmarks --plot docs/performance.svg

bench-pop: .venv/installed
	$(BIN)/python -m benchmarks.pop

bench-grpc: .venv/installed
	$(BIN)/python -m benchmarks.grpc

overload: .venv/installed
	$(BIN)/python -m benchmarks.overload
	$(BIN)/python -m benchmarks.limits

scale: .venv/installed
	$(BIN)/python -m benchmarks.scale

failover: .venv/installed
	$(BIN)/python -m benchmarks.failover

simulate: .venv/installed
	$(BIN)/python -m tests.simulation --count 10000
	$(BIN)/python -m tests.simulation roles --count 2000
	$(BIN)/python -m tests.simulation truncations --count 10000
	$(BIN)/python -m tests.simulation failovers --count 20000

kills: .venv/installed
	$(BIN)/python -m tests.live.kills --rounds 100

faults: .venv/installed
	$(BIN)/python -m tests.live.cluster

faults-elected: .venv/installed
	$(BIN)/python -m tests.live.cluster --elected

soak: .venv/installed
	$(BIN)/python -m tests.live.soak

fuzz: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[fuzz]'
	$(BIN)/python -m fuzz

clean:
	rm -rf .venv build *.egg-info txrocket/*/*.so

.venv/installed: setup.cfg setup.py pyproject.toml $(wildcard txrocket/*/*.pyx txrocket/loops/*.pxi txrocket/loops/*.h)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@
