# shellcheck shell=bash
# The nftables rules of the lab's faults, which hack/kind-lab applies too. Sourced; works in bash 3.2.
# INSIDE is the set of one cluster's addresses, and the rules are for each of its hosts.

# Adding the table first lets any action be repeated.
reset_table() { printf '%s table ip %s\n' add "$1" delete "$1"; }

# partition_rules cut|heal INSIDE
partition_rules() {
  reset_table cut
  [[ $1 == heal ]] || cat <<END
table ip cut {
  chain arriving { type filter hook prerouting priority -400; iifname eth0 ip saddr != $2 drop; }
  chain leaving { type filter hook postrouting priority 400; oifname eth0 ip daddr != $2 drop; }
}
END
}

# udp_rules all|none|from-home|from-remote CLUSTER INSIDE
udp_rules() {
  local which=
  reset_table udp_filter
  case $1 in
    none) ;;
    # Going by direction rather than by state also ends the inward flows that exist.
    "from-$2") which="ct direction original" ;;
    *) return ;;
  esac
  cat <<END
table ip udp_filter {
  chain arriving { type filter hook prerouting priority -150; iifname eth0 ip protocol udp ip saddr != $3 $which drop; }
}
END
}
