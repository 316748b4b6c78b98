kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
- role: control-plane
- role: worker
- role: worker
# Changes to ConfigMap and Secret volumes then show within seconds, as in the lab.
kubeadmConfigPatches:
- |
  kind: KubeletConfiguration
  syncFrequency: 3s
