{{- if .Values.monitoring.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "peerlet.selector" . | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  peerlet.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
