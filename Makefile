# Whatever a target needs beyond Rust is installed into the ignored .peers folder.

TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
BINARY := $(TARGET_DIR)/debug/stackhand

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build demo peers test lint chaos k8s-test manifests

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the debug binary, and the example of a worker in Rust
	cargo build --locked -p stackhand -p rust-worker

demo: build ## Take a resource through Create, Update and Delete; needs only Rust
	STACKHAND="$(TARGET_DIR)/debug/rust-worker" examples/demo.sh

peers:
	tests/peers/install

test: peers build build ## Run the tests against a private RabbitMQ and PostgreSQL, then check the chart
	tests/peers/run cargo test --workspace --locked
	STACKHAND="$(BINARY)" tests/k8s/check-chart

lint: ## Check formatting, lints, types, licences and workflows
	.ci/lint

chaos: peers ## Kill workers, dispatchers and servers under load, on a release build
	tests/peers/run cargo test --release -p stackhand-tests --test it -- --ignored --nocapture chaos::full

k8s-test: build ## Install the chart on a real Kubernetes and disturb it under load
	STACKHAND="$(BINARY)" tests/k8s/run

manifests: ## Render deploy/kubernetes again from the chart
	tests/k8s/render-manifests
