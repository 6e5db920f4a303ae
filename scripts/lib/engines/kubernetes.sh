# shellcheck shell=bash
# Starts a Kubernetes of one node for `serve`. With no scheduler, controller manager or CNI, a pod
# must name its node and use that node's network.

CLUSTER=/var/lib/cluster
# On loopback. Kubernetes does not accept 127.0.0.1 for a node.
NODE_ADDRESS=10.99.0.1
CRI_SOCKET=/run/cri/containerd.sock
# A kubelet sets these for the whole machine, unless it reads these values there.
KUBELET_SYSCTLS=(vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000)

start_kubernetes() {
	export KUBECONFIG=$CLUSTER/admin.kubeconfig
	mkdir "$CLUSTER"
	ip address add "$NODE_ADDRESS/32" dev lo
	start_api_server
	start_runtime
	await api-server kubectl get --raw /readyz
	start_kubelet
	await kubelet kubectl get node node
}

# add_user NAME [GROUP]: with a token, in NAME.kubeconfig.
add_user() {
	local token
	token=$(</proc/sys/kernel/random/uuid)
	echo "$token,$1,$1${2:+,$2}" >>"$CLUSTER/tokens.csv"
	cat >"$CLUSTER/$1.kubeconfig" <<-END
		apiVersion: v1
		kind: Config
		current-context: test
		contexts: [{ name: test, context: { cluster: test, user: $1 } }]
		clusters: [{ name: test, cluster: { server: "https://$NODE_ADDRESS:6443", certificate-authority: $CLUSTER/apiserver.crt } }]
		users: [{ name: $1, user: { token: $token } }]
	END
}

start_api_server() {
	local key=$CLUSTER/service-accounts.key
	add_user admin system:masters
	add_user developer
	node -p 'crypto.generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ type: "pkcs1", format: "pem" })' >"$key"
	daemon etcd etcd --data-dir "$CLUSTER/etcd" --unsafe-no-fsync
	daemon api-server kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$CLUSTER" \
		--bind-address "$NODE_ADDRESS" --advertise-address "$NODE_ADDRESS" --service-cluster-ip-range 10.98.0.0/24 \
		--token-auth-file "$CLUSTER/tokens.csv" --authorization-mode RBAC --kubelet-preferred-address-types InternalIP \
		--disable-admission-plugins ServiceAccount --service-account-issuer test \
		--service-account-key-file "$key" --service-account-signing-key-file "$key"
}

# A containerd apart from Docker's. The image only sleeps, so it also serves as each pod's pause container.
start_runtime() {
	cat >"$CLUSTER/containerd.toml" <<-END
		version = 2
		root = "$CLUSTER/containerd"
		state = "${CRI_SOCKET%/*}"
		grpc.address = "$CRI_SOCKET"
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "localhost/debian:13"
		disable_apparmor = true
		disable_hugetlb_controller = true
		restrict_oom_score_adj = true
	END
	daemon containerd containerd --config "$CLUSTER/containerd.toml"
	await containerd ctr --address "$CRI_SOCKET" version
	ctr --address "$CRI_SOCKET" --namespace k8s.io images import /opt/image.tar >/dev/null
}

start_kubelet() {
	local setting stand_in mounts='mount --make-rprivate /proc; mount --make-rprivate /dev; mount --bind /dev/null /dev/kmsg'
	# It gets plain files for those sysctls, and nothing for the kernel's log, in mounts that only it sees.
	for setting in "${KUBELET_SYSCTLS[@]}"; do
		stand_in=$(mktemp "$CLUSTER/sysctl.XXXXXX")
		echo "${setting#*=}" >"$stand_in"
		mounts+="; mount --bind $stand_in /proc/sys/${setting%=*}"
	done
	cat >"$CLUSTER/kubelet.yaml" <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		containerRuntimeEndpoint: unix://$CRI_SOCKET
		authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
		authorization: { mode: AlwaysAllow }
		# It does not manage the machine,
		cgroupDriver: cgroupfs
		cgroupsPerQOS: false
		enforceNodeAllocatable: []
		makeIPTablesUtilChains: false
		maxOpenFiles: 4096
		oomScoreAdj: 0
		resolvConf: ""
		# nor mind its swap or a full disk.
		failSwapOn: false
		evictionHard: { nodefs.available: 0%, imagefs.available: 0% }
		imageGCHighThresholdPercent: 100
		localStorageCapacityIsolation: false
	END
	daemon kubelet unshare --mount --propagation unchanged sh -ec "$mounts; exec \"\$@\"" sh \
		kubelet --config "$CLUSTER/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS" --hostname-override node
}
