# `sudo make run` and `sudo make test` install what they need. docs/development.md has the rest.

CACHE := $(CURDIR)/.cache
GO := scripts/go.sh
export CGO_ENABLED := 0
# With the same flag everywhere, builds, tests and linters share what they compile.
export GOFLAGS += -trimpath
export PATH := $(CACHE)/tools/usr/bin:$(CACHE)/tools/usr/sbin:$(CACHE)/tools/bin:$(PATH):/usr/sbin:/sbin

# Go can't stamp a version where git refuses the checkout, as it does another user's.
STAMP := $(shell git rev-parse >/dev/null 2>&1 && echo auto || echo false)

# Flags for `warren setup`, `warren serve` and the benchmark.
SETUP_FLAGS ?=
SERVE_FLAGS ?=
BENCH_FLAGS ?=
# The seed of the soak and the simulation, the simulation's length, and the time for each fuzz target.
SEED ?= $(shell date +%s)
SIM_OPERATIONS ?= 100000
FUZZ_TIME ?= 1m

TEST_ENV := WARREN_TEST_ASSETS=$(CACHE)/assets WARREN_TEST_BIN=$(CURDIR)/bin WARREN_TEST_SDK=$(CACHE)/sdk
CONTAINERS_ENV := WARREN_TEST_CONTAINERS=$(CACHE)/containers
LAB := WARREN_TEST_VMM=cloud-hypervisor $(CACHE)/bin/lab --assets-dir $(CACHE)/assets --
SYSTEM := timeout 1h $(CACHE)/bin/lab --assets-dir $(CACHE)/assets --system $(CACHE)/system/disk --
SETUP := bin/warren setup --assets-dir $(CACHE)/assets --hypervisor none $(SETUP_FLAGS)
BENCH := bin/warren bench --assets-dir $(CACHE)/assets $(BENCH_FLAGS)
# The flags for a list of measures, unless BENCH_FLAGS has its own.
only = $(if $(findstring --only,$(BENCH_FLAGS)),,$(addprefix --only=,$(1)))
# The end-to-end tests that `make test-lab` runs.
LAB_TESTS ?= ^TestReadme|^TestCore|^TestWatching|^TestMCP
# The slower end-to-end tests, which `make test-long` runs.
LONG_TESTS := ^Test(Long|Cluster|CapturesTenForks|CapturesKeepALarge|CapturesSurviveAKill|CapturesFromBlueprints|TheCacheIsBounded|TheBenchmarkReports|RequestsInAnyOrder|PythonExamples|AHostileSandbox|CoreRatesAre|DeepAgentsStandardSuite|InterpretersInACluster|DoctorFull(Names|Clears|Reports|Runs)|Soak|CoreTheSDKUses|CoreAPausedSandboxResumes|AnAllowListHoldsInside|CapturesOutlast|ASandboxThatWorksInTheBackground|ARestoreOnAnotherHost|EgressGoesThrough|ANodeTakesImages|CoreAPersonDecides|ARunningSandboxMoves|WhatADistributionProvides)
# The JavaScript that runs in interpreters.
QUICKJS_SCRIPTS := interp/internal/quickjs/prelude.js bench/interp/cpu.js $(wildcard control/script/*.js examples/interpreter/*.js)
LINTED_SCRIPTS := $(QUICKJS_SCRIPTS) $(wildcard api/console/static/*.js guest/jupyter/server/*.js)
PYTHON_SOURCES := e2e/sdk e2e/e2b examples bench sdk/python guest/jupyter/server

.PHONY: build kernel package run test test-qemu test-long test-lab test-lab-captures test-lab-releases test-lab-all test-examples test-network test-mounts test-lab-volumes test-browser test-containers test-lab-containers test-harbor test-e2b test-chaos test-sim test-kernel test-system test-upgrade soak fuzz bench bench-qemu bench-lab bench-interp bench-proxies lint clean test-parts lab-parts
.NOTPARALLEL:

build:
	$(GO) build -buildvcs=$(STAMP) -o bin/ ./cmd/warren ./cmd/warren-bench
	$(GO) build -buildvcs=false -ldflags='-s -w' -o bin/ ./cmd/warren-guest
	@[ -z "$$SUDO_UID" ] || chown -R "$$SUDO_UID:$$SUDO_GID" bin

kernel:
	scripts/kernel.sh
	@[ -z "$$SUDO_UID" ] || chown -R "$$SUDO_UID:$$SUDO_GID" bin

package: build
	scripts/package.sh
	@[ -z "$$SUDO_UID" ] || chown -R "$$SUDO_UID:$$SUDO_GID" dist

run:
	@scripts/packages.sh run
	@$(MAKE) --no-print-directory build
	bin/warren setup $(SETUP_FLAGS)
	exec bin/warren serve --print-env $(SERVE_FLAGS)

test: test-qemu
	@if command -v cloud-hypervisor >/dev/null; then $(MAKE) --no-print-directory test-lab; else \
		printf '\n%s\n' '*** NOT TESTED: THE CLOUD HYPERVISOR DRIVER ***' \
			'cloud-hypervisor is not on PATH, so every VM above ran on QEMU. Put a release there and run `make test-lab`.'; fi

# Emulated guests want whole cores, so their packages take turns.
test-qemu: test-parts
	$(TEST_ENV) $(GO) test -count=1 -timeout 20m $$($(GO) list ./... | grep -vE '/(e2e|node/vmm)$$')
	$(TEST_ENV) $(GO) test -count=1 -p 1 -timeout 20m -skip '$(LONG_TESTS)|^TestBuilds|^TestMounts' ./node/vmm ./e2e

test-long: test-parts
	$(TEST_ENV) $(GO) test -count=1 -timeout 1h -v -run '$(LONG_TESTS)' ./e2e

test-lab: lab-parts
	$(GO) test -c -o $(CACHE)/bin/ ./node/hostcheck ./node/vmm/jail ./node/vmm ./e2e
	$(TEST_ENV) $(LAB) sh -ec '$(CACHE)/bin/hostcheck.test; $(CACHE)/bin/jail.test; cd node/vmm; $(CACHE)/bin/vmm.test -test.v -test.timeout 30m; cd ../../e2e; $(CACHE)/bin/e2e.test -test.v -test.timeout 3h -test.run "$(LAB_TESTS)"'

test-lab-captures:
	@$(MAKE) --no-print-directory test-lab LAB_TESTS='^TestCaptures|^TestPause|^TestLongImagesWithALargePack'

test-lab-volumes:
	@$(MAKE) --no-print-directory test-lab LAB_TESTS='^Test(Long)?Volumes'

test-lab-releases: lab-parts
	$(GO) test -c -o $(CACHE)/bin/ ./internal/cpuid ./node/drivers ./e2e
	$(TEST_ENV) $(LAB) sh -ec '$(CACHE)/bin/cpuid.test -test.v; cd node/drivers; $(CACHE)/bin/drivers.test -test.v -test.timeout 30m; cd ../../e2e; $(CACHE)/bin/e2e.test -test.v -test.timeout 1h -test.run "^TestReleases|^TestDoctorFullRuns"'

test-examples: test-parts
	@scripts/tools.sh examples
	$(TEST_ENV) WARREN_TEST_EXAMPLES=$(CACHE)/examples $(GO) test -count=1 -timeout 1h -v -run '^TestExample' ./e2e

test-network: test-parts
	@scripts/tools.sh network
	$(TEST_ENV) WARREN_TEST_NETWORK=$(CACHE)/network $(GO) test -count=1 -timeout 1h -v -run '^TestNetwork' ./e2e

test-mounts: test-parts
	@scripts/tools.sh mounts
	$(TEST_ENV) WARREN_TEST_MINIO=$(CACHE)/mounts/bin/minio $(GO) test -count=1 -timeout 30m -v -run '^TestMounts' ./e2e

test-browser: test-parts
	@scripts/tools.sh examples
	@scripts/tools.sh browser
	$(TEST_ENV) WARREN_TEST_BROWSER=$(CACHE)/browser $(GO) test -count=1 -timeout 30m -v -run '^TestBrowser' ./e2e

test-containers: test-parts
	@scripts/tools.sh containers
	$(TEST_ENV) $(CONTAINERS_ENV) $(GO) test -count=1 -timeout 1h -v -run '^Test(Containers|Builds|Chromium)' ./e2e

test-lab-containers:
	@scripts/tools.sh containers
	@$(CONTAINERS_ENV) $(MAKE) --no-print-directory test-lab LAB_TESTS='^TestContainersOfACompose'

test-harbor: test-parts
	@scripts/tools.sh containers
	@scripts/tools.sh harbor
	$(TEST_ENV) $(CONTAINERS_ENV) WARREN_TEST_HARBOR=$(CACHE)/harbor/bin/harbor $(GO) test -count=1 -timeout 1h -v -run '^TestHarbor' ./e2e

test-e2b: test-parts
	@scripts/tools.sh e2b
	$(SETUP)
	$(TEST_ENV) WARREN_TEST_E2B=$(CACHE)/e2b $(GO) test -count=1 -timeout 1h -v -run 'E2B' ./e2e

test-chaos: test-parts
	$(TEST_ENV) WARREN_TEST_CHAOS=5m $(GO) test -count=1 -timeout 30m -v -run '^TestChaos' ./e2e

test-sim:
	WARREN_TEST_SIM_OPERATIONS=$(SIM_OPERATIONS) WARREN_TEST_SEED=$(SEED) $(GO) test -count=1 -timeout 3h -v -run '^TestRandom' ./e2e/sim

test-kernel: kernel test-parts
	@scripts/tools.sh containers
	$(TEST_ENV) $(CONTAINERS_ENV) $(GO) test -count=1 -p 1 -timeout 1h -v -run '^TestDriver|^TestContainers' ./node/vmm ./e2e

test-system: lab-parts
	@scripts/tools.sh system
	rm -rf $(CACHE)/system/dist && scripts/package.sh $(CACHE)/system/dist
	$(SYSTEM) $(CURDIR)/e2e/system/install.sh $(CACHE)/system/dist/*.deb $(CACHE)/assets "$$(realpath "$$(command -v cloud-hypervisor)")"
	$(SYSTEM) $(CURDIR)/e2e/system/rebooted.sh

test-upgrade: test-parts
	@[ -n "$(FROM)" ] || { echo 'name the revision to upgrade from: make test-upgrade FROM=REVISION' >&2; exit 1; }
	rm -rf $(CACHE)/old && mkdir $(CACHE)/old && git archive $(FROM) | tar -xC $(CACHE)/old && $(MAKE) -C $(CACHE)/old GO=$(CURDIR)/$(GO) STAMP=false build
	$(TEST_ENV) WARREN_TEST_OLD_BIN=$(CACHE)/old/bin $(GO) test -count=1 -timeout 30m -v -run '^TestUpgrade' ./e2e

soak: test-parts
	$(TEST_ENV) WARREN_TEST_SOAK=1000 WARREN_TEST_SEED=$(SEED) $(GO) test -count=1 -timeout 3h -v -run '^TestSoak' ./e2e

fuzz:
	scripts/fuzz.sh $(FUZZ_TIME)

test-lab-all:
	@$(MAKE) --no-print-directory test-lab LAB_TESTS=.

bench: bench-qemu bench-proxies bench-interp bench-lab

bench-interp: build
	@scripts/tools.sh peer
	$(BENCH) --only interpreter --python $(CACHE)/peer/bin/python

bench-qemu: test-parts
	$(BENCH) --vmm qemu $(call only,create e2b warm burst idle kernel root transfer sharing ext4 capture volume image relatives thousand pages reading build election scale)

bench-proxies: test-parts
	@scripts/tools.sh proxies
	PATH="$(CACHE)/proxies/bin:$$PATH" $(BENCH) $(call only,service inject pass)

bench-lab: lab-parts
	$(LAB) $(CURDIR)/$(BENCH) --vmm cloud-hypervisor $(call only,create stock e2b warm burst idle kernel root reclaim fill job disk transfer download sharing ext4 capture volume reading)

lint:
	@scripts/tools.sh lint
	@scripts/tools.sh peer
	$(GO) vet ./...
	PATH="$$($(GO) env GOROOT)/bin:$$PATH" golangci-lint run
	$(CACHE)/sdk/venv/bin/ruff check $(PYTHON_SOURCES)
	$(CACHE)/sdk/venv/bin/ruff format --check $(PYTHON_SOURCES)
	$(CACHE)/sdk/venv/bin/mypy --strict --ignore-missing-imports --cache-dir $(CACHE)/mypy examples
	$(CACHE)/sdk/venv/bin/mypy --strict --ignore-missing-imports --no-site-packages --cache-dir $(CACHE)/mypy guest/jupyter/server
	$(CACHE)/sdk/venv/bin/mypy --strict --python-executable $(CACHE)/peer/bin/python --cache-dir $(CACHE)/mypy bench
	$(CACHE)/sdk/venv/bin/mypy --strict --cache-dir $(CACHE)/mypy sdk/python/src sdk/python/examples
	cp e2e/sdk/*.js e2e/e2b/*.js e2e/browser/*.js examples/coding/project/*.mjs $(CACHE)/sdk/js/ && cp --parents $(LINTED_SCRIPTS) $(CACHE)/sdk/js/
	cd $(CACHE)/sdk/js && node_modules/.bin/eslint --max-warnings 0 *.js *.mjs $(LINTED_SCRIPTS)
	shellcheck scripts/*.sh .ci/run images/assets/*.sh node/blueprint/*.sh systemd/debian/p* e2e/system/*.sh e2e/harbor/*/*/*.sh

test-parts:
	@scripts/packages.sh test
	@scripts/tools.sh test
	@$(MAKE) --no-print-directory build
	$(SETUP) --jupyter none

lab-parts:
	@command -v cloud-hypervisor >/dev/null || { echo 'cloud-hypervisor is not on PATH; docs/development.md says how to get it' >&2; exit 1; }
	@$(MAKE) --no-print-directory test-parts
	$(GO) build -o $(CACHE)/bin/ ./e2e/lab

clean:
	rm -rf bin dist .cache
