# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# The parts of the tests' 32-bit machine in the v86 emulator, which tests/real/v86/machine.ts starts.
# None needs root.

# shellcheck source=scripts/lib/debian.sh
. "$root/scripts/lib/debian.sh"
# shellcheck source=scripts/lib/rust.sh
. "$root/scripts/lib/rust.sh"

V86_VERSION=0.5.458
# In the order of their dependencies. Some kernels have a few of them built in.
V86_MODULES="virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_console
	netfs fscache 9pnet 9pnet_virtio 9p"

# Call it only if debian_obstacle prints nothing.
need_v86() {
	local agent
	install_once "v86-$V86_VERSION" from_npm "v86@$V86_VERSION" || die "v86 could not be had from npm."
	ln -sfn "v86-$V86_VERSION/node_modules/v86" "$tools/v86"
	install_once v86-host from_debian seabios diod busybox-static || die "SeaBIOS and diod could not be had from Debian."
	install_once v86-guest build_v86_guest || die "v86's guest could not be built from Debian's packages."
	need_zig
	agent=v86-agent-$(cat "$root"/tests/real/v86/{agent.c,init} | cksum | cut -d' ' -f1)
	install_once "$agent" build_v86_agent || die "The agent of v86's guest could not be compiled."
	ln -sfn "$agent" "$tools/v86-agent"
}

# Makes vmlinuz and system.cpio. Debian 13 has no i386 kernel. That of Debian 12's backports is new enough
# for Landlock to govern truncation, but mirrors drop backports first.
build_v86_guest() {
	local folder=$1 system=$1/system name module number=10
	with_debian bookworm-backports i386 from_i686_kernel "$folder/kernel" ||
		with_debian bookworm i386 from_i686_kernel "$folder/kernel" || return
	with_debian bookworm i386 from_debian "$system" bash busybox || return
	rm -rf "${system:?}"/usr/share "$system"/usr/lib/*/gconv
	mkdir "$system/modules"
	for name in $V86_MODULES; do
		module=$(find "$folder/kernel/usr/lib/modules" -name "$name.ko" -o -name "$name.ko.xz")
		number=$((number + 1))
		case $module in
		*.xz) v86_busybox xzcat "$module" >"$system/modules/$number.ko" || return ;;
		*.ko) cp "$module" "$system/modules/$number.ko" || return ;;
		esac
	done
	cp "$folder"/kernel/boot/vmlinuz-* "$folder/vmlinuz" &&
		v86_archive "$system" &&
		rm -rf "$folder/kernel"
}

from_i686_kernel() {
	local kernel
	debian_update || return
	kernel=$(debian_apt apt-cache pkgnames linux-image- | grep -- '[0-9]-686$' | sort -V | tail -n 1)
	[ -n "$kernel" ] && from_debian "$1" --no-dependencies "$kernel"
}

# Makes agent.cpio, which has all that is particular to the tests.
build_v86_agent() {
	mkdir -p "$1/agent" &&
		zig cc -target x86-linux-musl -Os -s -Wall -Werror -o "$1/agent/agent" "$root/tests/real/v86/agent.c" &&
		install -m 755 "$root/tests/real/v86/init" "$1/agent/" &&
		v86_archive "$1/agent"
}

# v86_archive FOLDER: replaces it with FOLDER.cpio, whose files are root's and readable by all.
v86_archive() {
	chmod -R a+rX "$1" &&
		(cd "$1" && find . | v86_busybox cpio -o -H newc -R 0:0) >"$1.cpio" &&
		rm -r "$1"
}

v86_busybox() { "$tools/v86-host/usr/bin/busybox" "$@"; }
