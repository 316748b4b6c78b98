{{- if and .Values.tunnels (not .Values.tunnel.enabled) }}
{{- fail "tunnels needs tunnel.enabled=true, which allows the tunnel's privileged pods" }}
{{- end }}
{{- if .Values.tunnel.enabled }}
{{- $namespace := printf "%s-tunnel" .Release.Namespace }}
{{- if gt (len $namespace) 63 }}
{{- $namespace = printf "peerlet-tunnel-%s" (sha256sum .Release.Namespace | trunc 16) }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: {{ $namespace }}}
value: 1000000000
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: peerlet, namespace: {{ $namespace }}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
---
# What gateways and agents may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: peerlet, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: peerlet, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: peerlet}
subjects: [{kind: ServiceAccount, name: peerlet, namespace: {{ $namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "peerlet:{{ $namespace }}"}
rules:
  - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "peerlet:{{ $namespace }}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "peerlet:{{ $namespace }}"}
subjects: [{kind: ServiceAccount, name: peerlet, namespace: {{ $namespace }}}]
---
# What Peerlet needs to deploy them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: peerlet-deployer, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: peerlet-deployer, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: peerlet-deployer}
{{ include "peerlet.subject" . }}
{{- end }}
{{- range $name, $spec := .Values.tunnels }}
---
apiVersion: peerlet.dev/v1alpha1
kind: TunnelEndpoint
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace }}
spec: {{ toJson (merge (dict "backend" "WireGuard") $spec) }}
{{- end }}
