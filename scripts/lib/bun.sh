# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Pi on Bun, for the tests: the runtime, and a standalone binary like those that Pi releases.

BUN_VERSION=1.5.0
PI_PACKAGE=./node_modules/@earendil-works/pi-coding-agent

# Provides $tools/bun/bin/bun and $tools/pi-binary/pi. Returns false if npm has no Bun for this machine.
need_bun() {
	local platform=$os-aarch64 pi_version
	[ "$arch" = aarch64 ] || platform=$os-x64
	install_once "bun-$BUN_VERSION" from_npm "@oven/bun-$platform@$BUN_VERSION" || return
	ln -sfn "bun-$BUN_VERSION/node_modules/@oven/bun-$platform" "$tools/bun"
	pi_version=$(node --print "require('$PI_PACKAGE/package.json').version")
	install_once "pi-$pi_version-bun-$BUN_VERSION" compile_pi || die "Bun could not compile Pi."
	ln -sfn "pi-$pi_version-bun-$BUN_VERSION" "$tools/pi-binary"
}

# With the options of Pi's `build:binary` script, and the files that the binary looks for beside itself.
compile_pi() {
	say "Compiling Pi with Bun in $tools"
	mkdir -p "$1/theme"
	cp -R "$PI_PACKAGE"/{package.json,README.md,CHANGELOG.md,docs,examples} "$1" &&
		cp "$PI_PACKAGE"/dist/modes/interactive/theme/*.json "$1/theme" &&
		"$tools/bun/bin/bun" build --compile --no-compile-autoload-bunfig --no-compile-autoload-dotenv \
			--compile-autoload-package-json "$PI_PACKAGE/dist/bun/cli.js" --outfile "$1/pi"
}
