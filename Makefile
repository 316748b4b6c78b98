.DEFAULT_GOAL := help
.PHONY: help build image dist generate verify lint test test-unit test-integration test-e2e test-tunnel test-chaos chaos bench bench-tunnel probe demo
# The suites time real clusters, so they must not compete for the machine.
.NOTPARALLEL:

# A regular expression may hold a $, which make would expand.
override FOCUS := $(value FOCUS)
export FOCUS

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
ARCH ?= $(shell go env GOARCH)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-18s%s\n", $$1, $$2 }' Makefile

build: ## Build bin/virtual-kubelet
	hack/build $(VERSION) bin/virtual-kubelet

image: ## Write bin/image.tar, tagged peerlet:dev; PUSH=repository:tag also pushes it
	GOOS=linux GOARCH=$(ARCH) hack/build $(VERSION) bin/linux-$(ARCH)/virtual-kubelet
	go -C tools run ./image -binary ../bin/linux-$(ARCH)/virtual-kubelet -arch $(ARCH) -version $(VERSION) -out ../bin/image.tar -push "$$PUSH"

dist: ## Write archives for PLATFORMS, with their checksums, to bin/dist
	hack/dist $(VERSION) $(PLATFORMS)

generate: ## Regenerate the deep-copy code, the CRDs and the references
	go tool -modfile=tools/go.mod controller-gen object crd paths=./pkg/apis/... output:crd:dir=deployments/peerlet/crds
	go run ./hack/reference docs

verify: ## Fail if generated files or go.mod are out of date
	hack/verify

lint: ## Run golangci-lint
	go tool -modfile=tools/lint/go.mod golangci-lint run ./...
	cd tools && go tool -modfile=lint/go.mod golangci-lint run ./...

test: test-unit test-integration test-e2e test-tunnel test-chaos ## Run all the suites

test-unit: ## Run the unit tests
	go test -race ./cmd/... ./pkg/... ./deployments/...

# The specs mostly wait, so they run in many more processes than there are cores.
test-integration: build ## Run the tests against real API servers; FOCUS=regex picks specs
	assets=$$(hack/tools envtest) && KUBEBUILDER_ASSETS=$$assets go tool ginkgo --race --procs=10 --timeout=20m $${FOCUS:+"--focus=$$FOCUS"} ./test/integration

# The program that test pods run, and its image.
probe:
	CGO_ENABLED=0 GOOS=linux go build -ldflags=-s -o bin/probe ./test/probe/main
	go -C tools run ./image -binary ../bin/probe -arch $(ARCH) -tag peerlet-probe:dev -out ../bin/probe.tar

test-e2e: build image probe ## Run the tests on two real clusters; FOCUS=regex picks specs
	go build -o bin/ginkgo github.com/onsi/ginkgo/v2/ginkgo
	go test -c -o bin/e2e.test ./test/e2e
	helm=$$(hack/tools helm) && PATH=$$PATH:$$helm PEERLET_IMAGE=$$PWD/bin/image.tar exec hack/with-clusters hack/e2e $${FOCUS:+"--focus=$$FOCUS"}

test-tunnel: TUNNEL = -ginkgo.label-filter='!benchmark'
bench-tunnel: TUNNEL = -ginkgo.label-filter=benchmark
bench-tunnel: export PEERLET_CLUSTERS = lab
test-tunnel: ## Run the tunnel's tests on two clusters of two nodes, with equal pod ranges; FOCUS=regex picks specs
bench-tunnel: ## Measure one TCP stream through the tunnel, beside bare wireguard-go
test-tunnel bench-tunnel: build image probe
	go test -c -o bin/tunnel.test ./test/tunnel
	go build -o bin/wireguard-go golang.zx2c4.com/wireguard
	unset PEERLET_HOME PEERLET_REMOTE; helm=$$(hack/tools helm) && PATH=$$PATH:$$helm PEERLET_IMAGE=$$PWD/bin/image.tar:$$PWD/bin/probe.tar \
		HOME_NODES=2 REMOTE_NODES=2 HOME_PODS=10.244.0.0/16 REMOTE_PODS=10.244.0.0/16 exec hack/with-clusters \
		bin/tunnel.test -ginkgo.timeout=30m $(TUNNEL) $${FOCUS:+"-ginkgo.focus=$$FOCUS"}

# The short run shortens a Deployment's toleration, so as not to wait five minutes for an eviction.
test-chaos: CHAOS = -faults=$(or $(FAULTS),24) -pods=$(or $(PODS),300) -toleration=5
chaos: CHAOS = -faults=$(or $(FAULTS),200) -pods=$(or $(PODS),5000)
test-chaos: ## Run a short, seeded round of random faults on two control planes of its own
chaos: ## Run the long round; SEED, FAULTS and PODS change it
test-chaos chaos: build
	go test -c -o bin/chaos.test ./test/chaos
	unset PEERLET_HOME PEERLET_REMOTE; HOME_NODES=0 REMOTE_NODES=0 exec hack/with-clusters \
		bin/chaos.test -ginkgo.timeout=24h -seed=$(or $(SEED),1) $(CHAOS) $${FOCUS:+"-ginkgo.focus=$$FOCUS"}

bench: build ## Measure in the lab, and print each figure beside its target; CASES="1000 streams" picks cases
	go build -o bin/bench ./test/bench
	bin/bench $(CASES)

demo: build image ## Start two clusters, join them and call a pod that runs remotely; Ctrl-C removes it all
	@unset PEERLET_HOME PEERLET_REMOTE; PEERLET_IMAGE=$$PWD/bin/image.tar exec hack/with-clusters hack/demo
