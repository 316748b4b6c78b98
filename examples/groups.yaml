# One virtual node for each node of the peer "spare". Merge it into the peer's offer:
#   kubectl -n peerlet-system patch resourceoffer spare --type merge --patch-file examples/groups.yaml
spec:
  groupBy: [kubernetes.io/hostname]
