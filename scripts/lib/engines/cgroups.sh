# shellcheck shell=bash
# The cgroups (v1) that hold the engines and their containers.

cgroups=()

# Prints `CONTROLLERS PATH` for each hierarchy, with this process's place in it. Unless it has them
# all, `name=systemd` too, containerd does not watch for kills at the memory limit.
hierarchies() { sed -n 's/^[0-9]*:\([a-z_,=]\{1,\}\):/\1 /p' /proc/self/cgroup; }

# make_cgroups NAME: below this process's own, whose limits then bind the engines too.
make_cgroups() {
	local controllers path group setting
	while read -r controllers path; do
		group=/sys/fs/cgroup/${controllers#name=}${path%/}/$1
		mkdir "$group"
		cgroups+=("$group")
		# A new cpuset has no processor and no memory, and so takes no process.
		for setting in cpuset.cpus cpuset.mems; do
			[ ! -f "$group/$setting" ] || cat "$group/../$setting" >"$group/$setting"
		done
	done < <(hierarchies)
}

join_cgroups() {
	local group
	for group in "${cgroups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
}

# Kills all that is in them. A paused container dies only once it is thawed.
empty_cgroups() {
	local members
	[ ${#cgroups[@]} -gt 0 ] || return 0
	while mapfile -t members < <(find "${cgroups[@]}" -name cgroup.procs -exec cat {} + 2>/dev/null | sort -u) &&
		[ ${#members[@]} -gt 0 ]; do
		kill -KILL "${members[@]}" 2>/dev/null || true
		echo THAWED | find "${cgroups[@]}" -name freezer.state -exec tee {} + >/dev/null 2>&1 || true
		sleep 0.1
	done
}

remove_cgroups() { [ ${#cgroups[@]} -eq 0 ] || find "${cgroups[@]}" -depth -type d -delete; }

# mount_cgroups FOLDER: in a cgroup namespace, each hierarchy then shows only what is ours.
mount_cgroups() {
	local controllers folder name
	mount -t tmpfs -o mode=755 cgroups "$1"
	while read -r controllers _; do
		folder=${controllers#name=}
		mkdir "$1/$folder"
		mount -t cgroup -o "$controllers" cgroup "$1/$folder"
		for name in ${folder//,/ }; do [ -e "$1/$name" ] || ln -s "$folder" "$1/$name"; done
	done < <(hierarchies)
}
