# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# The parts of the tests' virtual machine, which tests/real/vm/machine.ts starts. None needs root.

# shellcheck source=scripts/lib/debian.sh
. "$root/scripts/lib/debian.sh"

# In the order of their dependencies. Some kernels have a few of them built in.
VM_MODULES="virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk
	failover net_failover virtio_net fuse virtiofs"

# Call it only if debian_obstacle prints nothing.
need_vm() {
	install_once vm-host from_debian qemu-system-x86 virtiofsd e2fsprogs acl || die "QEMU could not be had from Debian."
	install_once vm-guest build_vm_guest || die "The tests' virtual machine could not be built from Debian's packages."
}

# Makes disk.img, vmlinuz and initrd. All that is particular to the tests is in tests/real/vm/init.
build_vm_guest() {
	local folder=$1 system=$1/system kernel
	from_debian "$system" bash dash coreutils findutils grep sed mawk procps util-linux git base-files libc-bin \
		busybox-static dropbear-bin || return
	kernel=$(debian_apt apt-cache show linux-image-cloud-amd64 | sed -n 's/^Depends: \([^ ,]*\).*/\1/p' | sed -n 1p)
	from_debian "$folder/kernel" --no-dependencies "$kernel" &&
		cp "$folder"/kernel/boot/vmlinuz-* "$folder/vmlinuz" &&
		build_vm_initrd "$folder" &&
		build_vm_disk "$folder" &&
		rm -rf "$system" "$folder/kernel" "$folder/initramfs"
}

# It loads the drivers, and hands over to the `init` that the test has put in the share "boot".
build_vm_initrd() {
	local tree=$1/initramfs busybox=$1/system/usr/bin/busybox name module number=10
	mkdir -p "$tree/dev" "$tree/disk" "$tree/modules"
	cp "$busybox" "$tree/" || return
	for name in $VM_MODULES; do
		module=$(find "$1/kernel/usr/lib/modules" -name "$name.ko.xz")
		number=$((number + 1))
		[ -z "$module" ] || "$busybox" xzcat "$module" >"$tree/modules/$number.ko" || return
	done
	cat >"$tree/init" <<-'END'
		#!/busybox sh
		set -e
		for module in /modules/*; do /busybox insmod "$module"; done
		/busybox mount -t devtmpfs dev /dev
		/busybox mount -t ext4 /dev/vda /disk
		/busybox mount -t virtiofs boot /disk/boot
		exec /busybox switch_root /disk /bin/bash /boot/init
	END
	chmod +x "$tree/init"
	(cd "$tree" && find . | "$busybox" cpio -o -H newc 2>/dev/null) >"$1/initrd"
}

build_vm_disk() {
	local system=$1/system libraries=$tools/vm-host/usr/lib/x86_64-linux-gnu
	mkdir -p "$system"/{boot,dev,proc,sys,tmp}
	# What the packages' maintainer scripts would have done.
	ln -sf mawk "$system/usr/bin/awk"
	cp "$system/usr/share/base-files/profile" "$system/etc/profile" || return
	MKE2FS_CONFIG=$tools/vm-host/etc/mke2fs.conf "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
		"$tools/vm-host/sbin/mke2fs" -q -t ext4 -d "$system" "$1/disk.img" 1G
}
