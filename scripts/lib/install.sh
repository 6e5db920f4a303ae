# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Ways to put a program in the tools folder without root. Each `from_*` fills the folder that it is
# given, and fails if its source is not on this machine.

# install_once NAME FILLER [ARGUMENT...]: makes $tools/NAME with `FILLER FOLDER ARGUMENT...`.
# The name is a link made last, so an interrupted or simultaneous install does no harm; conda's
# folders cannot be renamed.
install_once() {
	local name=$1 filler=$2 store
	shift 2
	[ -e "$tools/$name" ] && return
	mkdir -p "$tools/store" "$tools/bin"
	store=$(mktemp -d "$tools/store/$name.XXXXXX")
	chmod 755 "$store"
	if "$filler" "$store/files" "$@" >&2; then
		[ -e "$tools/$name" ] || rm -f "$tools/$name"
		ln -sn "store/${store##*/}/files" "$tools/$name" 2>/dev/null && return
	fi
	rm -rf "$store"
	[ -e "$tools/$name" ]
}

# expose NAME PROGRAM...: puts those programs of an install on PATH, and nothing else of it.
expose() {
	local name=$1 program folder
	shift
	for program; do
		for folder in bin usr/bin sbin usr/sbin; do
			if [ -x "$tools/$name/$folder/$program" ]; then
				ln -sf "../$name/$folder/$program" "$tools/bin/$program"
				continue 2
			fi
		done
		die "$tools/$name has no $program. Remove that link and try again."
	done
	hash -r
}

from_conda() {
	local folder=$1 conda
	shift
	for conda in micromamba mamba conda; do
		has "$conda" || continue
		say "Installing $1 from conda-forge in $tools"
		"$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
		return
	done
	return 1
}

# Unpacks the distribution's packages, without their dependencies.
from_apt() {
	local folder=$1 package
	shift
	has apt-get && has dpkg-deb || return 1
	say "Unpacking the system's packages of $* in $tools"
	mkdir -p "$folder/debs" "$tools/apt/lists/partial" "$tools/apt/cache"
	(
		cd "$folder/debs" || exit
		apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)")
		"${apt[@]}" download "$@" 2>/dev/null && exit
		# The system's lists are missing or old, and only root may renew them.
		apt+=(-o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt/cache")
		"${apt[@]}" download "$@" 2>/dev/null || { "${apt[@]}" update && "${apt[@]}" download "$@"; }
	) || return
	for package in "$folder"/debs/*.deb; do
		dpkg-deb -x "$package" "$folder" || return
	done
	rm -r "$folder/debs"
}

from_pip() {
	local folder=$1 pip=(python3 -m pip)
	shift
	has python3 || return 1
	if ! "${pip[@]}" --version >/dev/null 2>&1; then
		# Debian and Ubuntu ship Python without pip, which also runs from its wheel.
		install_once pip from_apt python3-pip-whl || return
		pip=(python3 "$(echo "$tools"/pip/usr/share/python-wheels/pip-*.whl)/pip")
	fi
	say "Installing $* from PyPI in $tools"
	PIP_ROOT_USER_ACTION=ignore "${pip[@]}" install --quiet --disable-pip-version-check --no-deps \
		--only-binary :all: --target "$folder" "$@"
}

from_npm() {
	say "Installing $2 from npm in $tools"
	# A cached list of versions can lack one that a package published since then needs.
	npm install --prefix "$1" --prefer-online --ignore-scripts --no-audit --no-fund "${@:2}"
}

# from_cargo FOLDER CRATE [OPTION]: the option takes the place of --locked.
from_cargo() {
	say "Compiling $2 from crates.io in $tools"
	CARGO_TARGET_DIR=$1/target cargo install "${3:---locked}" --root "$1" "$2" && rm -rf "$1/target"
}

# The newest release of a major version. NODEJS_ORG_MIRROR is the variable that Node's own tools use.
from_nodejs_org() {
	local folder=$1 base=${NODEJS_ORG_MIRROR:-https://nodejs.org/dist}/latest-v$2.x line sha256=(sha256sum)
	has curl || return 1
	has sha256sum || sha256=(shasum -a 256)
	say "Installing Node $2 from $base in $tools"
	line=$(curl -fsSL "$base/SHASUMS256.txt" | grep -- "-$os-$(node_arch "$arch")\.tar\.gz$") || return
	mkdir -p "$folder"
	(
		cd "$folder" &&
			curl -fL --progress-bar -o "${line##* }" "$base/${line##* }" &&
			echo "$line" | "${sha256[@]}" -c - &&
			tar -xzf "${line##* }" --strip-components 1 &&
			rm "${line##* }"
	)
}
