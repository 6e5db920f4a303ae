# shellcheck shell=bash
# Starts Docker and Podman for `serve`, each with the image loaded. tests/real/engines/containers.ts
# has the same addresses. There is no bridge, so containers need `--network none`.

NO_NETWORK=(--bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false)
export PODMAN_IGNORE_CGROUPSV1_WARNING=1

start_docker() {
	export DOCKER_HOST=unix:///run/docker.sock
	daemon docker dockerd --host "$DOCKER_HOST" --group agent "${NO_NETWORK[@]}"
	await docker docker ps
	docker load --quiet --input /opt/image.tar >/dev/null
}

start_rootless_docker() {
	export DOCKER_HOST=unix:///run/user/1000/docker.sock
	# Its copy of /run has links to the rootful engine's folders, which it would take for its own.
	daemon rootless-docker "${AS_AGENT[@]}" rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave \
		sh -c 'rm -f /run/docker /run/containerd && exec "$@"' sh dockerd --host "$DOCKER_HOST" "${NO_NETWORK[@]}"
	# Not `docker version`, which Docker 26 fails if RootlessKit has no network of its own.
	await rootless-docker docker ps
	docker load --quiet --input /opt/image.tar >/dev/null
}

# There is no systemd here, and Podman's default limits may be above those that it inherits.
configure_podman() {
	cat >/etc/containers/containers.conf <<-END
		[containers]
		default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
		[engine]
		cgroup_manager = "cgroupfs"
		events_logger = "file"
		runtime = "crun"
	END
}

# A user reaches it through its socket, as with `podman machine`.
start_podman() {
	podman load --quiet --input /opt/image.tar >/dev/null
	daemon podman podman system service --time 0 unix:///run/podman.sock
	await podman podman --url unix:///run/podman.sock version
	chown agent /run/podman.sock
}

# It has no daemon.
start_rootless_podman() { "${AS_AGENT[@]}" podman load --quiet --input /opt/image.tar >/dev/null; }
