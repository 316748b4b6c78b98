groups:
  - name: peerlet
    rules:
      - alert: PeerletDown
        expr: absent(up{container="peerlet"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of Peerlet runs, so every virtual node is about to turn NotReady.
      - alert: PeerletPeeringNotServed
        expr: max by (peering) (peerlet_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica serves {{ $labels.peering }}, so its node is about to turn NotReady.
      - alert: PeerletRemoteDown
        expr: max by (peering) (peerlet_remote_up) == 0 and max by (peering) (peerlet_leader) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The remote cluster of {{ $labels.peering }} cannot be used. `virtual-kubelet status` names the cause.
      - alert: PeerletErrors
        expr: sum by (peering, queue) (rate(peerlet_errors_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Work on {{ $labels.queue }} of {{ $labels.peering }} keeps failing. `virtual-kubelet status` lists stuck pods.
      - alert: PeerletBacklog
        expr: min_over_time(peerlet_queue_depth[10m]) > 100
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.queue }} queue of {{ $labels.peering }} has not emptied in 10 minutes.
      - alert: PeerletOffloadSlow
        expr: histogram_quantile(0.95, sum by (peering, le) (rate(peerlet_offload_duration_seconds_bucket[10m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods wait over 30 s for the remote cluster of {{ $labels.peering }} to accept them.
