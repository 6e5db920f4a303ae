# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Earlier releases, of pi-sbx and of Pi, that the tests hold today's code against.

RELEASED_COMMIT=841e23374ec8a90061e9c960c11ac1e0f56d277d
PI_NPM_NAME=@earendil-works/pi-coding-agent

# Provides $tools/released-worker/pi-sbx-worker.
need_released_worker() {
	local name=worker-${RELEASED_COMMIT:0:7}-$arch
	install_once "$name" build_released_worker || die "The released worker could not be built."
	ln -sfn "$name" "$tools/released-worker"
}

# Unoptimised and for this machine's C library, which is the cheapest build that speaks the protocol.
# It shares the compiled dependencies of the Rust tests, and has its own folder for the result.
build_released_worker() {
	if ! git -C "$root" cat-file -e "$RELEASED_COMMIT^{commit}" 2>/dev/null; then
		say "The tests build the released worker from commit ${RELEASED_COMMIT:0:7}, which this copy does not have."
		say "In a shallow clone, run \`git fetch --unshallow\`. Otherwise, clone the repository with git."
		return 1
	fi
	say "Building the worker of commit ${RELEASED_COMMIT:0:7} in $tools"
	mkdir -p "$1/source"
	git -C "$root" archive "$RELEASED_COMMIT" | tar -x -C "$1/source" &&
		CARGO_BUILD_BUILD_DIR=$CARGO_TARGET_DIR cargo build --locked --manifest-path "$1/source/Cargo.toml" \
			--target-dir "$1/source/target" --package pi-sbx-worker &&
		cp "$1/source/target/debug/pi-sbx-worker" "$1" &&
		rm -r "$1/source"
}

# Provides $tools/pi-oldest, the oldest Pi that the README promises, and $tools/pi-too-old, the one before it.
need_older_pis() {
	local minimum
	minimum=$(sed -n 's/.*Pi \([0-9][0-9.]*\) or later.*/\1/p' "$root/README.md" | sed -n 1p)
	[ -n "$minimum" ] || die "README.md does not say \"Pi VERSION or later\", so the oldest Pi to test is unknown."
	install_once "pi-from-$minimum" from_npm_range ">=$minimum" 1 || die "Pi $minimum could not be installed from npm."
	install_once "pi-before-$minimum" from_npm_range "<$minimum" '$' || die "A Pi before $minimum could not be installed from npm."
	ln -sfn "pi-from-$minimum" "$tools/pi-oldest"
	ln -sfn "pi-before-$minimum" "$tools/pi-too-old"
}

# from_npm_range FOLDER RANGE 1|$: installs the first or the last Pi in RANGE. A registry may lack some releases.
from_npm_range() {
	local version
	version=$(npm view --json "$PI_NPM_NAME@$2" version | grep -Eo '[0-9]+(\.[0-9]+){2}' | sort_versions | sed -n "$3p")
	[ -n "$version" ] && from_npm "$1" "$PI_NPM_NAME@$version"
}
