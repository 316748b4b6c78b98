# shellcheck shell=bash disable=SC2034
# Names, addresses and helpers that the lab's scripts share.
#
# A "host" is a tree of processes with PID, mount and network namespaces of its own: "home" and
# "remote" are the control planes, "home-1" and so on the nodes. Its state is in $LAB/hosts/NAME.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=hack/programs.sh
source "$here/../../hack/programs.sh"
caller_path=$PATH
PATH=$search_path

LAB=$(realpath -m "${LAB:-/tmp/peerlet-lab}")
# Namespaces and cgroups are machine-wide, so each state folder gets names of its own.
prefix=peerlet-$(cksum <<<"$LAB" | cut -d' ' -f1)

clusters=(home remote)
link=198.18.0
client_address=$link.1
relay_address=$link.2
kubelet_ports=(10250 10251 10252 10253)
services=10.96.0.0/16
api_service=10.96.0.1
dns_service=10.96.0.10

die() {
  echo "lab: $*" >&2
  exit 1
}

# Root acts on what the folder says and later deletes it, so it must be one that `up` made.
is_lab() { [[ -O $LAB && -O $LAB/lab.env ]]; }

load_settings() {
  is_lab || die "no lab is up in $LAB: run \`lab up\`, or set LAB"
  # shellcheck disable=SC1091
  source "$LAB/lab.env"
}

require_up() {
  load_settings
  host_pid home >/dev/null || die "the lab in $LAB has stopped: run \`lab up\`"
}

require_cluster() { [[ $1 == home || $1 == remote ]] || die "no cluster \"$1\": use home or remote"; }

# setting CLUSTER NODES|PODS|PORT
setting() {
  local name=${1^^}_$2
  echo "${!name}"
}

nodes() { seq -f "$1-%g" "$(setting "$1" NODES)"; }
hosts() { echo "$1" && nodes "$1"; }

address() {
  case $1 in
    home) echo "$link.10" ;;
    remote) echo "$link.20" ;;
    home-?) echo "$link.1${1#*-}" ;;
    remote-?) echo "$link.2${1#*-}" ;;
  esac
}

# number ADDRESS[/BITS]
number() {
  local a b c d
  IFS=./ read -r a b c d _ <<<"$1"
  echo $((a << 24 | b << 16 | c << 8 | d))
}

# pod_cidr NODE prints the Nth /24 of the cluster's range, for node N.
pod_cidr() {
  local n=$(($(number "$(setting "${1%-*}" PODS)") / 256 + ${1#*-}))
  echo "$((n >> 16)).$((n >> 8 & 255)).$((n & 255)).0/24"
}

# in_network NAME CMD...
in_network() { nsenter "--net=/run/netns/$prefix-$1" "${@:2}"; }

# admin CLUSTER ARGS... runs kubectl beside the API server, where `cut` does not reach.
admin() {
  in_network "$1" kubectl --kubeconfig "$LAB/hosts/$1/admin.kubeconfig" --cache-dir "$LAB/hosts/$1/cache" \
    --request-timeout 10s "${@:2}"
}

# started_at PID prints the start time of a live process, which tells it from a later one with its PID.
started_at() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }

# host_pid HOST prints the PID of the unshare process that holds HOST, if that still runs.
host_pid() {
  local pid started
  [[ -s $LAB/hosts/$1/pid ]] && read -r pid started <"$LAB/hosts/$1/pid" &&
    [[ -n $started && $(started_at "$pid") == "$started" ]] && echo "$pid"
}

# in_host HOST CMD... runs CMD among HOST's processes and mounts.
in_host() {
  local pid
  pid=$(host_pid "$1") || die "$1 has stopped"
  nsenter --target "$pid" --mount "--pid=/proc/$pid/ns/pid_for_children" "${@:2}"
}

# await WHAT CMD... retries CMD for two minutes.
await() {
  local deadline=$((SECONDS + 120))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $1"
    sleep 0.3
  done
}

cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }
