# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Cross builds. Zig is the linker and C compiler for every target but a Mac's own.

# shellcheck source=scripts/lib/install.sh
. "$root/scripts/lib/install.sh"

need_rust() {
	local minimum
	minimum=$(workspace_value rust-version)
	has cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
	has cargo || die "Building pi-sbx needs Rust $minimum or newer, and cargo was not found. Install it from https://rustup.rs."
	at_least "$minimum" rustc --version ||
		die "Building pi-sbx needs Rust $minimum or newer, and this is $(rustc --version 2>&1). Run \`rustup update stable\`."
	has cc || die "Rust needs a C linker, and cc was not found. Install build-essential or gcc; on a Mac, run \`xcode-select --install\`."
}

need_zig() {
	has cargo-zigbuild && has zig && return
	if install_once zig from_pip 'cargo-zigbuild==0.24.*' 'ziglang==0.17.*'; then
		[ -e "$tools/zig/bin/zig" ] || ln -sf ../ziglang/zig "$tools/zig/bin/zig"
	elif ! install_once zig from_conda cargo-zigbuild zig; then
		die "The static worker needs zig and cargo-zigbuild. Install them, or Python 3 with pip so that they can be fetched."
	fi
	expose zig cargo-zigbuild zig
}

has_std() { [ -d "$(rustc --print target-libdir --target "$1")" ]; }

add_std() {
	has rustup || return 1
	say "Adding Rust's standard library for $1 with rustup"
	rustup target add "$1" >&2
}

# Prints the folder of the standard library's source, which must be the compiler's version.
std_source() {
	local version library=lib/rustlib/src/rust/library
	version=$(rustc --version | cut -d' ' -f2)
	if [ -d "$(rustc --print sysroot)/$library" ]; then
		echo "$(rustc --print sysroot)/$library"
	elif install_once "rust-src-$version" from_conda "rust-src=$version" --no-deps; then
		echo "$tools/rust-src-$version/$library"
	else
		die "Rust has no standard library for $1. Run \`rustup target add $1\`, or install your Rust's rust-src package."
	fi
}

# cross_build "TARGET..." [CARGO ARGUMENT...], for targets of one system.
cross_build() {
	if [[ $os-$1 = darwin-*-darwin ]]; then
		cross_cargo build "$@"
	else
		need_zig
		cross_cargo zigbuild "$@"
	fi
}

# cross_clippy TARGET [CARGO ARGUMENT...]. Zig compiles the C code that build scripts have.
cross_clippy() {
	need_zig
	cross_driver=cargo-zigbuild cross_cargo clippy "$@"
}

# cross_test TARGET [CARGO ARGUMENT...], for a target that this processor runs.
cross_test() {
	need_zig
	cross_driver=cargo-zigbuild cross_cargo test "$@"
}

# cross_cargo SUBCOMMAND "TARGET..." [CARGO ARGUMENT...]: gets each target's standard library first.
cross_cargo() (
	command=("$1")
	targets=$2
	shift 2
	lacks_std=
	for target in $targets; do
		command+=(--target "$target")
		has_std "$target" || add_std "$target" || lacks_std=$target
	done
	if [ -n "$lacks_std" ]; then
		say "Compiling the standard library from source instead"
		__CARGO_TESTS_ONLY_SRC_ROOT=$(std_source "$lacks_std")
		export __CARGO_TESTS_ONLY_SRC_ROOT RUSTC_BOOTSTRAP=1
		[[ $targets != *-musl ]] || export RUSTFLAGS="${RUSTFLAGS:-} -C link-self-contained=no"
		command+=("-Zbuild-std=std,panic_unwind")
	fi
	"${cross_driver:-cargo}" "${command[@]}" --locked "$@"
)

# place FILE DESTINATION: by rename, since the old file may be running.
place() {
	cmp -s "$1" "$2" && return
	mkdir -p "$(dirname "$2")"
	cp "$1" "$2.$$"
	mv -f "$2.$$" "$2"
}

# Builds the tests' stand-in for sbx, static so that it starts fast and runs in any image.
build_stand_in() {
	say "Building the sbx stand-in"
	cross_build "$arch-unknown-linux-musl" --profile "$1" --package sbx-stand-in
	place "$CARGO_TARGET_DIR/$arch-unknown-linux-musl/$1/sbx-stand-in" "$root/dist/sbx-stand-in"
}
