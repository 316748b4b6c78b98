apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "peerlet.global" . }}
rules:
  # What a kubelet does, for the pods of any namespace.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [update]}
  - {apiGroups: [""], resources: [pods/eviction, serviceaccounts/token], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces, configmaps, secrets, services], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch, get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # Remote volumes, hand-back and the webhook.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [update]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch, create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ .Release.Namespace }}.peerlet.dev]
    verbs: [list, watch, update]
  # Services that span both clusters, and what is published remotely.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services/status], verbs: [update]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update]}
  # Which addresses to publish.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [kindnet], verbs: [get]}
  # Helm installs CRDs, but does not upgrade them.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [resourceoffers.peerlet.dev, tunnelendpoints.peerlet.dev]
    verbs: [get, patch]
  {{- with .Values.csrSigner }}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch, create]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [{{ quote . }}], verbs: [approve]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "peerlet.global" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "peerlet.global" . | quote }}}
{{ include "peerlet.subject" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [peerlet.dev], resources: [resourceoffers], verbs: [get, list, watch, update, delete]}
  - {apiGroups: [peerlet.dev], resources: [tunnelendpoints], verbs: [get, list, watch, delete]}
  - {apiGroups: [peerlet.dev], resources: [resourceoffers/status, tunnelendpoints/status], verbs: [update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
{{ include "peerlet.subject" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "peerlet.global" . }}
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "peerlet.global" . }}
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "peerlet.global" . | quote }}}
{{ include "peerlet.subject" . }}
