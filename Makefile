# Each target is complete on a fresh Debian 12 with Rust: it installs what is missing.

# The lab makes network namespaces, so test binaries run as root. The build does not.
AS_ROOT := --config 'target."cfg(all())".runner = ["$(CURDIR)/scripts/as-root"]'

# What `build`, `install` and `deb` make, and where `install` puts it. See docs/install.md.
PROFILE ?= release
FEATURES ?=
PREFIX ?= /usr/local
BUILT = $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

.PHONY: build install uninstall deb
.PHONY: demo check test test-applications test-drivers test-manual test-nfs-full test-srp-long bench soak fuzz lint build-tools test-tools

demo: build-tools
	cargo build --locked --profile $(PROFILE) --bin placewire
	scripts/as-root --if-possible "$(BUILT)/placewire" demo

build: build-tools
	@command -v cargo >/dev/null || { echo 'No cargo here. Install Rust, and run make without sudo.' >&2; exit 1; }
	cargo build --locked --profile $(PROFILE) -p placewire-cli -p placewire-verbs --features '$(FEATURES)'

install deb: build
install uninstall deb:
	BUILT="$(BUILT)" PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" scripts/package $@

# What needs no root: the units, the library on loopback, the simulator and the layout.
check: lint
	cargo test --locked --workspace --lib --bins --test api --test descriptors --test layout --test loopback \
		--test signals --test simulation --test tokio

test: test-tools
	mkdir -p "$${XDG_CACHE_HOME:-$$HOME/.cache}"
	scripts/as-root tests/siw-guest prepare & $(MAKE) lint; linted=$$?; wait $$! && exit $$linted
	cargo build --locked --workspace --features placewire-cli/dpdk
	cargo test --locked --workspace --no-fail-fast $(AS_ROOT)

# hpcc and OpenFOAM over Open MPI, Open MPI 5 from conda-forge, which needs micromamba, and a program on
# the crate sideway.
test-applications: test-tools
	scripts/install-packages tests/tests/applications/packages.txt
	cargo build --locked --release --workspace
	cargo test --locked --release --workspace --test applications $(AS_ROOT) -- --nocapture --test-threads 1

# placewire on Linux's drivers and DPDK's, in emulated machines. `test` has the quickest of these.
test-drivers: test-tools
	scripts/as-root tests/siw-guest prepare
	scripts/as-root tests/siw-guest prepare --from backports
	cargo build --locked --workspace --features placewire-cli/dpdk
	cargo test --locked --workspace --test drivers $(AS_ROOT) -- --include-ignored --nocapture --test-threads 1

# The tutorial and each way to install, as a reader runs them: from a fresh clone, with builds of their own.
test-manual: test-tools
	cargo test --locked --workspace --test examples $(AS_ROOT) -- --ignored --nocapture --test-threads 1

# The simulator on many more seeds than `test` runs. SEEDS is one seed, or FIRST..END.
SEEDS ?= 0..100000
soak: test-tools
	SEEDS='$(SEEDS)' cargo test --locked --workspace --test simulation random_programs -- --nocapture

# placewire beside the raw links and its peers. Give it a quiet machine. BENCH=--quick takes less than
# three minutes, BENCH='ROW... --rounds N' measures only those rows, and BENCH=--help tells the rest.
bench:
	scripts/install-packages scripts/build-packages.txt bench/packages.txt
	cargo build --locked --release --workspace --features dpdk
	mkdir -p target/bench target/bench-partial
	scripts/as-root "$${CARGO_TARGET_DIR:-target}/release/placewire-bench" $(BENCH)

# Runs each fuzz target, or those in FUZZ_TARGETS, for FUZZ_SECONDS.
FUZZ_SECONDS ?= 600
fuzz: build-tools
	scripts/fuzz '$(FUZZ_SECONDS)' $(FUZZ_TARGETS)

# The NFS matrix with a file of 32 MiB on each mount, which takes the emulated guest minutes.
test-nfs-full: test-tools
	scripts/as-root tests/siw-guest prepare
	cargo build --locked --workspace
	LAB_NFS_FULL=1 cargo test --locked --workspace --test nfs every_version $(AS_ROOT)

# Five minutes of SRP reads with a full queue, which must not slow down. Give it a quiet machine.
test-srp-long: test-tools
	cargo build --locked --release --workspace
	LAB_SRP_SECONDS=300 cargo test --locked --release --workspace --test srp endurance $(AS_ROOT) -- --nocapture

lint: test-tools
	cargo fmt --all --check
	scripts/check-scripts
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --package placewire --no-default-features -- -D warnings
	cargo clippy --locked --package placewire --no-default-features --features tokio -- -D warnings
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --manifest-path tests/fuzz/Cargo.toml --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps --lib --features placewire/tokio

build-tools:
	scripts/install-packages scripts/build-packages.txt

test-tools:
	scripts/install-packages scripts/build-packages.txt scripts/test-packages.txt
	cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
	cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
