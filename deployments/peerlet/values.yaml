image:
  repository: peerlet
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Peers by node name. Each value is the spec of a ResourceOffer, whose Secret you create in the release's namespace.
#   spare:
#     kubeconfigSecret: {name: spare-kubeconfig}
#     sharePercentage: 50
peers: {}

tunnel:
  # Allow tunnels. Their privileged pods run in a namespace of their own, NAMESPACE-tunnel, from the image above.
  enabled: false
# Tunnels by the name of their peer. Each value is the spec of a TunnelEndpoint, without the backend.
#   spare: {}
tunnels: {}

# The signer of the kubelet API's certificate. Empty for a self-signed one.
csrSigner: kubernetes.io/kubelet-serving
# HOST:PORT at which offloaded pods reach this cluster's API server. Empty for the address that it advertises.
homeAPIAddress: ""
# More flags; see `virtual-kubelet --help`.
extraArgs: []

# `helm uninstall` first withdraws every peer, and fails if that takes longer than this.
unpeerTimeout: 4m

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  prometheusOperator: false
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  grafanaDashboard: false

resources:
  requests: {cpu: 100m, memory: 128Mi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}
