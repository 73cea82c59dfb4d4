PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile
# What rests on the inner loops is tested again without their compiled twin.
ON_BOTH_LOOPS := $(addprefix tests/,access broker client filter loops remoting store wire)

.PHONY: up test lint unit interop interop-apache bench bench-pop bench-grpc overload scale failover simulate kills faults faults-elected soak fuzz clean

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

interop: .venv/installed
	$(BIN)/pytest interop

interop-apache: .venv/installed
	$(BIN)/pytest interop --servers=apache
	unshare --net --map-root-user $(BIN)/python -m interop.harness.own_network \
		-m pytest interop/sdks --servers=apache-5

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

.venv/installed: setup.cfg setup.py pyproject.toml $(wildcard txrocket/*/*.p?? txrocket/loops/*.h)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@
