{{- range $name, $spec := .Values.peers }}
---
apiVersion: peerlet.dev/v1alpha1
kind: ResourceOffer
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace }}
spec: {{ toJson $spec }}
{{- end }}
