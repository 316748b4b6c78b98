apiVersion: v1
kind: Service
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "peerlet.selector" . | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
# The replicas fill this in, with their certificates.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Namespace }}.peerlet.dev
  labels:
    {{- include "peerlet.selector" . | nindent 4 }}
