# shellcheck shell=sh disable=SC2154,SC3067
# The body of a subshell in the sandbox. It prints the path of the worker to run, and speaks to the
# controller on descriptor 3. Only `head` may read stdin.
#
# The controller sets: token, version, protocol, reject_folder, workspace, hash_ARCH and bytes_ARCH,
# and the shared folders as the arguments.

say() { printf '\n%s%s\n' "$token" "$*" >&3; }
use() { printf '%s' "$1"; exit; }
# Running it also proves that the folder is not mounted noexec. It has to speak as well, because a
# shell runs an empty file as a script, which succeeds.
sound() { "$1" verify "$hash" >/dev/null && [ -n "$("$1" --version)" ]; } </dev/null 2>/dev/null
# In a shared /tmp, another user could have made the folder.
ours() { [ -d "$1" ] && [ ! -L "$1" ] && [ -O "$1" ]; }

if [ -n "$reject_folder" ] && [ -d "$reject_folder" ]; then
	say reject
	exit
fi
[ -w "$workspace" ] && say writable

image_version=
if image_worker=$(command -v pi-sbx-worker); then
	image_version=$("$image_worker" --version </dev/null 2>/dev/null)
fi
[ "$image_version" = "pi-sbx-worker $version" ] && use "$image_worker"

give_up() {
	case $image_version in *"(protocol $protocol)") use "$image_worker" ;; esac
	say "$@"
	exit
}

platform=$(uname -sm)
case $platform in
"Linux x86_64" | "Linux amd64") arch=x86_64 hash=$hash_x86_64 bytes=$bytes_x86_64 ;;
"Linux aarch64" | "Linux arm64") arch=aarch64 hash=$hash_aarch64 bytes=$bytes_aarch64 ;;
*) give_up platform "$platform" ;;
esac
[ -n "$hash" ] || give_up missing "$arch"

# Whether a folder, which may not exist yet, is or would be on the host's disk.
shared() {
	existing=$1
	shift
	while [ ! -d "$existing" ]; do existing=${existing%/*} && existing=${existing:-/}; done
	existing=$(cd "$existing" 2>/dev/null && pwd -P) || return 0
	for mount; do
		case $existing/ in "${mount%/}"/*) return 0 ;; esac
	done
	return 1
}

cached() { ours "$folder" && sound "$folder/worker-$hash"; }

receive() {
	shared "$folder" "$@" && return 1
	(umask 077 && mkdir -p "$folder") 2>/dev/null && ours "$folder" || return 1
	part=$(mktemp "$folder/part-XXXXXX" 2>/dev/null) || return 1
	say send "$arch"
	# All of it must leave the channel, also when the disk is full.
	head -c "$bytes" | { cat >"$part" 2>/dev/null || cat >/dev/null; }
	chmod 700 "$part" && sound "$part" && mv -f "$part" "$folder/worker-$hash" && return
	rm -f "$part"
	rmdir "$folder" 2>/dev/null
	return 1
}

# As many processes at once as `receive` needs. It hides errors, so at the sandbox's limit each
# folder would seem unusable. Here the shell says that it cannot fork.
can_fork() { ( ( (:) && :) && :); }

user=$(id -u)
for step in cached receive; do
	[ "$step" = cached ] || can_fork || exit
	for folder in "${XDG_CACHE_HOME:-${HOME:+$HOME/.cache}}/pi-sbx" "$TMPDIR/pi-sbx-$user" \
		"/tmp/pi-sbx-$user" "/var/tmp/pi-sbx-$user" "/dev/shm/pi-sbx-$user"; do
		case $folder in /?*/*) "$step" "$@" && use "$folder/worker-$hash" ;; esac
	done
done
give_up nowhere
