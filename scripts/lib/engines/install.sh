# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Gets the engines, Kubernetes and the containers' image into the tools folder.

need_engines() {
	# With all that the tests run beside the engines, since this becomes their root.
	install_once engines from_debian docker.io docker-cli containerd runc tini rootlesskit podman crun catatonit uidmap \
		base-files bash dash coreutils findutils grep sed mawk hostname tar git busybox-static \
		iproute2 mount procps util-linux libc-bin libstdc++6 ||
		die "Debian's Docker and Podman could not be fetched."
	install_once engines-image build_image || die "The containers' image could not be built."
	install_once kubernetes from_conda kubernetes-{server,node,client}=1.34 etcd ||
		die "Kubernetes could not be fetched. It comes from conda-forge, by micromamba, mamba or conda."
}

# finish_system FOLDER: what Debian's maintainer scripts would have done, and the user `agent`.
finish_system() {
	mkdir -p "$1"/{dev,proc,run,sys,tmp,var/tmp,root,home/agent,usr/local/bin}
	chmod 1777 "$1/tmp" "$1/var/tmp"
	ln -sf mawk "$1/usr/bin/awk"
	cp "$1/usr/share/base-files/profile" "$1/etc/profile"
	printf '%s\n' root:x:0:0::/root:/bin/bash agent:x:1000:1000::/home/agent:/bin/bash >"$1/etc/passwd"
	printf '%s\n' root:x:0: agent:x:1000: >"$1/etc/group"
}

# build_image FOLDER: image.tar, as `docker save` would write it. Every engine loads that.
build_image() {
	local folder=$1 system=$1/system digest
	from_debian "$system" base-files bash dash coreutils findutils grep sed mawk libc-bin || return
	finish_system "$system"
	# The tests add files there, as whichever user the container has.
	chmod 777 "$system/home/agent" "$system/usr/local/bin"
	tar -C "$system" --exclude=./usr/share/{doc,info,locale,man} -cf "$folder/layer.tar" . || return
	digest=$(sha256sum <"$folder/layer.tar")
	cat >"$folder/config.json" <<-END
		{
			"os": "linux",
			"architecture": "amd64",
			"config": { "Env": ["PATH=/usr/local/bin:/usr/bin", "HOME=/home/agent"], "Cmd": ["sleep", "infinity"] },
			"rootfs": { "type": "layers", "diff_ids": ["sha256:${digest%% *}"] }
		}
	END
	echo '[{ "Config": "config.json", "RepoTags": ["localhost/debian:13"], "Layers": ["layer.tar"] }]' >"$folder/manifest.json"
	tar -C "$folder" --remove-files -cf "$folder/image.tar" manifest.json config.json layer.tar && rm -r "$system"
}
