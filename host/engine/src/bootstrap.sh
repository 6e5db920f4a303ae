# shellcheck shell=sh disable=SC2154,SC2329,SC3067
# The body of a subshell in the sandbox. It prints the path of the worker to run, and speaks to the
# controller on descriptor 3. Only `receive` may read stdin.
#
# The controller sets: token, version, protocol, reject_folder, workspace, and workers, which is a list of
# ARCHITECTURE:HASH. The shared folders are the arguments.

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
hash=
for worker in $workers; do
	[ "$platform" = "Linux ${worker%:*}" ] && arch=${worker%:*} hash=${worker#*:}
done
[ -n "$hash" ] || give_up platform "$platform"
[ "$hash" != missing ] || give_up missing "$arch"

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

# Removes the parts whose shells have gone, as one does when its transfer is cut. Each is part-HASH-PID-RANDOM.
sweep() {
	for part in "$folder"/part-*; do
		sender=${part%-*} && sender=${sender##*-}
		[ ! -e "$part" ] || { [ "$sender" != $$ ] && kill -0 "$sender"; } || rm -f "$part"
	done
} 2>/dev/null

# With the worker in place, no part of it is needed. A shell may not have learned yet that its transfer was cut.
finish() {
	for part in "$folder/part-$hash"-*; do [ ! -e "$part" ] || rm -f "$part"; done 2>/dev/null
	sweep
	use "$folder/worker-$hash"
}

# The sample has two members, since the worker comes in several.
can_gunzip() {
	member='\037\213\010\0\0\0\0\0\0\003\313\317\006\0\107\335\334\171\002\0\0\0'
	# shellcheck disable=SC2059 # The escapes are meant.
	[ "$(printf "$member$member" | gzip -dc)" = okok ]
} 2>/dev/null

# Says each second how large the part is, so that the controller can tell a slow link from a dead one.
report() {
	trap 'kill -KILL $!; wait; exit' TERM
	while kill -0 $$; do
		sleep 1 3>&- &
		wait $! || exit
		if [ -e "$part" ]; then say stored "$(wc -c <"$part")"; else say discarding; fi
	done
}

# Not on the way in, since GNU gzip would hide the progress of 256 KiB at a time.
unpack() { [ "$request" = send ] || { gzip -dc <"$part" >"$part.new" && mv -f "$part.new" "$part"; }; }

receive() {
	shared "$folder" "$@" && return 1
	(umask 077 && mkdir -p "$folder") 2>/dev/null && ours "$folder" || return 1
	sweep
	part=$(mktemp "$folder/part-$hash-$$-XXXXXX" 2>/dev/null) || return 1
	if can_gunzip; then request=send-gzip; else request=send; fi
	say "$request" "$arch"
	if read -r bytes; then
		report </dev/null >/dev/null 2>&1 &
		# All of it must leave the channel, also when the disk is full.
		head -c "$bytes" | { cat >"$part" || { rm -f "$part"; cat >/dev/null; }; } 2>/dev/null
		{ kill $! && wait $!; } 2>/dev/null
		say received
	fi
	{ unpack && chmod 700 "$part" && sound "$part" && mv -f "$part" "$folder/worker-$hash"; } 2>/dev/null && return
	rm -f "$part" "$part.new"
	# Another shell may have finished first, and removed this part.
	cached && return
	rmdir "$folder" 2>/dev/null
	return 1
}

# As many processes at once as `receive` needs. It hides errors, so at the sandbox's limit each
# folder would seem unusable. Here the shell says that it cannot fork.
can_fork() { ( ( ( ( (:) && :) && :) && :) && :); }

user=$(id -u)
for step in cached receive; do
	[ "$step" = cached ] || can_fork || exit
	for folder in "${XDG_CACHE_HOME:-${HOME:+$HOME/.cache}}/pi-sbx" "$TMPDIR/pi-sbx-$user" \
		"/tmp/pi-sbx-$user" "/var/tmp/pi-sbx-$user" "/dev/shm/pi-sbx-$user"; do
		case $folder in /?*/*) "$step" "$@" && finish ;; esac
	done
done
give_up nowhere
