# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Each `need_*` uses what is installed if it will do, and otherwise gets it, or says how to.

# shellcheck source=scripts/lib/install.sh
. "$root/scripts/lib/install.sh"

# try_to_get PROGRAM SOURCE:PACKAGE...: installs PROGRAM from the first source that has it.
try_to_get() {
	local program=$1 offer
	shift
	for offer; do
		if install_once "$program" "from_${offer%%:*}" "${offer#*:}"; then
			expose "$program" "$program"
			return
		fi
	done
	return 1
}

get() {
	try_to_get "$@" ||
		die "$1 is missing or too old, and could not be fetched. Install it with your package manager, then try again."
}

need() { has "$1" || get "$@"; }

need_node() {
	at_least 22.19 node --version && has npm && return
	get node conda:nodejs=24 nodejs_org:24
	expose node npm npx
}

# Pi and the linters, at the lock file's versions.
need_node_modules() {
	need_node
	local stamp=$root/node_modules/.installed-lock.json
	cmp -s "$root/package-lock.json" "$stamp" && return
	say "Installing Pi, TypeScript and Biome from npm in $root/node_modules"
	(cd "$root" && npm ci --include=dev --ignore-scripts --no-audit --no-fund >&2)
	cp "$root/package-lock.json" "$stamp"
}

need_bubblewrap() { need bwrap apt:bubblewrap conda:bubblewrap; }

# Pi's own grep and find, the reference for ours. Older versions word their errors differently.
need_search_programs() {
	at_least 15.0 rg --version || get rg conda:ripgrep=15 cargo:ripgrep@15.1.0
	at_least 10.3 fd --version || get fd conda:fd-find=10 cargo:fd-find@10.3.0
}

# A BusyBox that needs no library, for the smallest image.
need_busybox() {
	has busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1 && return
	get busybox apt:busybox-static
}

# need_qemu ARCH: provides qemu-ARCH-static.
need_qemu() {
	has "qemu-$1-static" && return
	install_once qemu from_apt qemu-user-static || true
	if [ -f "$tools/qemu/usr/bin/qemu-$1-static" ]; then
		expose qemu "qemu-$1-static"
	else
		# From Debian 13 on, the plain package is the static one.
		get "qemu-$1" apt:qemu-user
		ln -sf "qemu-$1" "$tools/bin/qemu-$1-static"
	fi
}

need_sshd() {
	if has sshd; then
		:
	elif [ -x /usr/sbin/sshd ]; then
		mkdir -p "$tools/bin"
		ln -sf /usr/sbin/sshd "$tools/bin/sshd"
	else
		get sshd conda:openssh apt_sshd:openssh-server
	fi
	has ssh || { get ssh conda:openssh apt:openssh-client && expose ssh ssh-add ssh-agent ssh-keygen; }
}

# What people run in the built-in sandbox, and what its tests need besides.
need_project_programs() {
	need curl conda:curl apt:curl
	need openssl conda:openssl apt:openssl
	need script apt:bsdutils conda:util-linux
	need pytest pip_pytest:pytest conda:pytest
}

# What tests/workflows.test.ts runs on the host and in the sandbox.
need_workflow_programs() {
	need git-lfs conda:git-lfs apt:git-lfs
	has uvx || { get uv pip:uv conda:uv && expose uv uvx; }
	# Debian and Ubuntu ship Python without what `python3 -m venv` needs.
	python3 -c 'import ensurepip' 2>/dev/null || get python3 conda:python
	install_once pnpm-10 from_npm pnpm@10 || die "pnpm could not be installed from npm."
}

# What tests/guide.test.ts runs. $tools/postgres/bin has the server and psql.
need_guide_programs() {
	local folder
	for folder in /usr/lib/postgresql/*; do
		[ ! -x "$folder/bin/initdb" ] || [ -e "$tools/postgres" ] || ln -sfn "$folder" "$tools/postgres"
	done
	install_once postgres from_conda postgresql ||
		die "PostgreSQL could not be installed from conda-forge. Install Debian's or Ubuntu's postgresql, or micromamba."
	install_once mcp-server-2026.8 from_npm @modelcontextprotocol/server-filesystem@2026.8 --global ||
		die "The MCP server could not be installed from npm."
}

need_pi_subagents() {
	install_once pi-subagents-0.88.1 from_npm pi-subagents@0.88.1 --legacy-peer-deps ||
		die "pi-subagents could not be installed from npm."
}

# The same for tests/real/workflows.test.ts. They stay off PATH, so that no other test meets them.
need_toolchains() {
	local name
	for name in go gradle maven=3.9 mise nodejs=22; do
		install_once "${name/=/-}" from_conda "$name" ||
			die "$name could not be installed from conda-forge, which needs micromamba, mamba or conda."
	done
	install_once yarn-4 from_npm @yarnpkg/cli-dist@4 || die "Yarn could not be installed from npm."
}

# What bench/local.ts compares with. It is no dependency of the product.
need_sandbox_runtime() {
	need socat conda:socat apt:socat
	install_once sandbox-runtime-0.0.78 from_npm @anthropic-ai/sandbox-runtime@0.0.78 ||
		die "sandbox-runtime could not be installed from npm."
}

need_nono() {
	install_once nono-0.81.0 from_cargo nono-cli@0.81.0 --no-default-features || die "nono could not be compiled."
}

# Only clients: the tests bring the servers. Returns false if podman, which few sources have whole, is missing.
need_container_clients() {
	need docker conda:docker-cli apt:docker-cli apt:docker.io
	# Google Cloud's kubectl is a dispatcher, which picks among other versions.
	if ! has kubectl || [[ $(kubectl version --client 2>/dev/null) = *dispatcher* ]]; then
		try_to_get kubectl conda:kubernetes-client apt:kubectl apt:kubernetes-client || need kubectl
	fi
	has podman || try_to_get podman conda:podman
}

# Debian's sshd needs a library that most machines lack, and newer ones a helper at a fixed path.
from_apt_sshd() {
	local helpers=$1/usr/lib/openssh options=
	from_apt "$1" "$2" libwrap0 || return
	[ ! -f "$helpers/sshd-session" ] || options+=$(printf ' -o %q' "SshdSessionPath=$helpers/sshd-session")
	[ ! -f "$helpers/sshd-auth" ] || options+=$(printf ' -o %q' "SshdAuthPath=$helpers/sshd-auth")
	mkdir -p "$1/bin"
	printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q%s "$@"\n' \
		"$1/usr/lib/$arch-linux-gnu:$1/lib/$arch-linux-gnu" "$1/usr/sbin/sshd" "$options" >"$1/bin/sshd"
	chmod +x "$1/bin/sshd"
}

# pip's own launcher would not find the packages in a folder of their own.
from_pip_pytest() {
	from_pip "$1/lib" "$2" iniconfig packaging pluggy pygments exceptiongroup tomli typing-extensions || return
	mkdir -p "$1/bin"
	cat >"$1/bin/pytest" <<-'END'
		#!/bin/sh
		PYTHONPATH=$(dirname "$(readlink -f "$0")")/../lib exec python3 -m pytest "$@"
	END
	chmod +x "$1/bin/pytest"
}
