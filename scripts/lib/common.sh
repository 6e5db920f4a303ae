# shellcheck shell=bash
# What every script starts with. These scripts keep to bash 3.2, which is what macOS has.

set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)

absolute() { if [[ $1 = /* ]]; then echo "$1"; else echo "$PWD/$1"; fi; }

tools=$(absolute "${PI_SBX_TOOLS_DIR:-$root/.tools}")
CARGO_TARGET_DIR=$(absolute "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR PATH=$tools/bin:$PATH

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

has() { command -v "$1" >/dev/null 2>&1; }

# Prints the comment under the running script's first line.
usage() { sed -n '2,/^$/s/^# \{0,1\}//p' "$0"; }

sort_versions() { sort -t. -k1,1n -k2,2n -k3,3n; }

# at_least MINIMUM COMMAND...: whether the first version number that COMMAND prints is new enough.
at_least() {
	local minimum=$1 found
	shift
	found=$("$@" 2>/dev/null | grep -Eo '[0-9]+(\.[0-9]+)+' | sed -n 1p) || return 1
	[ "$(printf '%s\n' "$minimum" "$found" | sort_versions | sed -n 1p)" = "$minimum" ]
}

# A string value of the [workspace.package] table.
workspace_value() { sed -n "s/^$1 = \"\(.*\)\"$/\1/p" "$root/Cargo.toml"; }

# The project's one version, which the crates and the npm package must agree on.
the_version() {
	local version
	version=$(workspace_value version)
	grep -qF "\"version\": \"$version\"," "$root/package.json" ||
		die "package.json does not have Cargo.toml's version, $version. scripts/release sets both."
	echo "$version"
}

worker_architectures() { sed '/^#/d; s/ .*//' "$root/targets.txt"; }

qemu_arch() { sed -n "s/^$1  *\([^ ]*\).*/\1/p" "$root/targets.txt"; }

# Node's name for an architecture, which the controllers' file names use.
node_arch() { if [ "$1" = x86_64 ]; then echo x64; else echo arm64; fi; }

case $(uname -s) in
Linux) os=linux ;;
Darwin) os=darwin ;;
*) die "pi-sbx runs on Linux, macOS and WSL2, not on $(uname -s)." ;;
esac

case $(uname -m) in
x86_64 | amd64) arch=x86_64 ;;
aarch64 | arm64) arch=aarch64 ;;
*) die "pi-sbx runs on x86_64 and aarch64, not on $(uname -m)." ;;
esac
export os arch
