# kind lets pods run on the control plane of a one-node cluster.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
- role: control-plane
# Changes to ConfigMap and Secret volumes then show within seconds, as in the lab.
kubeadmConfigPatches:
- |
  kind: KubeletConfiguration
  syncFrequency: 3s
