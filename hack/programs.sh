# shellcheck shell=bash disable=SC2034
# Where programs are looked for, and which ones the lab needs. Sourced; works in bash 3.2.

kubernetes_version=1.34.3

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Under sudo, the cache that matters is the invoking user's.
user_home=${HOME:-/root}
if [[ $EUID == 0 && -n ${SUDO_UID:-} ]] && command -v getent >/dev/null; then
  user_home=$(getent passwd "$SUDO_UID" | cut -d: -f6)
fi
cache=${XDG_CACHE_HOME:-$user_home/.cache}/peerlet
conda_prefix=$cache/kubernetes-$kubernetes_version
envtest_link=$cache/envtest-$kubernetes_version

# When the API server comes from the cache, so do the kubectl and etcd that match it.
search_path=$PATH:/usr/local/sbin:/usr/sbin:/sbin
if PATH=$search_path command -v kube-apiserver >/dev/null; then
  search_path=$search_path:$conda_prefix/bin:$envtest_link
else
  search_path=$conda_prefix/bin:$envtest_link:$search_path
fi
search_path=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$search_path

lab_conda_programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl coredns)
# program:Debian package
lab_system_programs=(containerd:containerd ctr:containerd runc:runc ip:iproute2 ss:iproute2 iptables:iptables
  nft:nftables conntrack:conntrack socat:socat openssl:openssl pgrep:procps sysctl:procps mount:mount
  unshare:util-linux nsenter:util-linux setsid:util-linux setpriv:util-linux)

locate() { PATH=$search_path type -P "$1"; }

# missing PROGRAM... prints those that cannot be found, on one line.
missing() {
  local program
  for program; do locate "$program" >/dev/null || echo "$program"; done | xargs
}

cni_dir() {
  local dir
  for dir in /usr/lib/cni /usr/libexec/cni /opt/cni/bin; do
    [[ -x $dir/ptp && -x $dir/host-local && -x $dir/loopback && -x $dir/portmap ]] && echo "$dir" && return
  done
  return 1
}

# The lab's image holds no C library, so a dynamically linked busybox is of no use.
static_busybox() {
  local file
  file=$(locate busybox) && ! ldd "$file" >/dev/null 2>&1 && echo "$file"
}

missing_lab_packages() {
  local entry
  {
    for entry in "${lab_system_programs[@]}"; do locate "${entry%:*}" >/dev/null || echo "${entry#*:}"; done
    cni_dir >/dev/null || echo containernetworking-plugins
    static_busybox >/dev/null || echo busybox-static
  } | sort -u | xargs
}
