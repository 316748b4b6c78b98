.DEFAULT_GOAL := help
.PHONY: help build generate verify lint test test-unit test-integration test-e2e demo
# The suites time real clusters, so they must not compete for the machine.
.NOTPARALLEL:

# A regular expression may hold a $, which make would expand.
override FOCUS := $(value FOCUS)
export FOCUS

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-18s%s\n", $$1, $$2 }' Makefile

build: ## Build bin/virtual-kubelet
	go build -o bin/virtual-kubelet ./cmd/virtual-kubelet

generate: ## Regenerate the deep-copy code and the CRDs
	go tool -modfile=tools/go.mod controller-gen object crd paths=./pkg/apis/... output:crd:dir=deployments/crds

verify: ## Fail if generated files or go.mod are out of date
	hack/verify

lint: ## Run golangci-lint
	go tool -modfile=tools/lint/go.mod golangci-lint run ./...

test: test-unit test-integration test-e2e ## Run all three suites

test-unit: ## Run the unit tests
	go test -race ./cmd/... ./pkg/...

test-integration: build ## Run the tests against real API servers
	assets=$$(hack/tools envtest) && KUBEBUILDER_ASSETS=$$assets go test -race -timeout 20m ./test/integration/...

test-e2e: build ## Run the tests on two real clusters; FOCUS=regex picks specs
	go test -c -o bin/e2e.test ./test/e2e
	exec hack/with-clusters hack/e2e $${FOCUS:+"-ginkgo.focus=$$FOCUS"}

demo: build ## Start two clusters, peer them and run a workload remotely; Ctrl-C removes it all
	@unset PEERLET_HOME PEERLET_REMOTE; exec hack/with-clusters hack/demo
