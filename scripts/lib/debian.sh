# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Unpacks Debian's packages into a folder, for the tests' virtual machines and container engines.
# It uses an apt state of its own and runs no maintainer script, so it needs no root and installs nothing.

# Debian 13, unless with_debian says otherwise.
debian_suite=trixie
debian_arch=amd64
DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints PI_SBX_DEBIAN_MIRROR, or on Debian the mirror that this machine uses.
debian_mirror() {
	local suite
	if [ -n "${PI_SBX_DEBIAN_MIRROR:-}" ]; then
		echo "$PI_SBX_DEBIAN_MIRROR"
	elif grep -qsx ID=debian /etc/os-release; then
		suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
		# shellcheck disable=SC2016 # apt expands these.
		apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $suite" | sed -n 1p
	fi
}

# Prints why this machine cannot get Debian's packages, or nothing if it can.
debian_obstacle() {
	if [ "$os-$arch" != linux-x86_64 ]; then
		echo "it needs Linux on x86_64"
	elif ! has apt-get || ! has dpkg-deb || [ ! -f "$DEBIAN_KEYRING" ]; then
		echo "it needs apt-get, dpkg-deb and the package debian-archive-keyring"
	elif [ -z "$(debian_mirror)" ]; then
		echo "it needs the URL of a Debian mirror in PI_SBX_DEBIAN_MIRROR"
	fi
}

# with_debian SUITE ARCHITECTURE COMMAND...: the command gets its packages from there.
with_debian() {
	local debian_suite=$1 debian_arch=$2 debian_is_updated=
	"${@:3}"
}

# debian_apt apt-get|apt-cache ARGUMENT...
debian_apt() {
	local program=$1 state=$tools/apt-$debian_suite-$debian_arch
	shift
	"$program" -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache" \
		-o "Dir::Etc::sourcelist=$state/sources.list" -o Dir::Etc::sourceparts=/nonexistent \
		-o "APT::Architecture=$debian_arch" -o "APT::Architectures=$debian_arch" \
		-o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none -o Debug::NoLocking=1 \
		-o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false "$@"
}

# Once for each run: a list from an earlier day may name versions that the mirror has dropped.
debian_update() {
	local state=$tools/apt-$debian_suite-$debian_arch
	[ -z "${debian_is_updated:-}" ] || return 0
	mkdir -p "$state/lists/partial" "$state/cache"
	: >"$state/status"
	echo "deb [signed-by=$DEBIAN_KEYRING] $(debian_mirror) $debian_suite main" >"$state/sources.list"
	debian_apt apt-get update && debian_is_updated=1
}

# from_debian FOLDER [--no-dependencies] PACKAGE...: a filler for install_once.
from_debian() {
	local folder=$1 debs=$1.debs each
	shift
	say "Unpacking Debian's $* in $tools"
	debian_update || return
	mkdir -p "$debs/partial"
	for each in bin sbin lib lib64; do
		mkdir -p "$folder/usr/$each"
		ln -sfn "usr/$each" "$folder/$each"
	done
	if [ "$1" = --no-dependencies ]; then
		shift
		(cd "$debs" && debian_apt apt-get download "$@") || return
	else
		debian_apt apt-get -o "Dir::Cache::archives=$debs" install --yes --download-only --no-install-recommends "$@" || return
	fi
	for each in "$debs"/*.deb; do
		dpkg-deb --fsys-tarfile "$each" | tar -x --keep-directory-symlink -C "$folder" || return
	done
	rm -r "$debs"
}
