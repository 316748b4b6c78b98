{{- define "peerlet.selector" -}}
app.kubernetes.io/name: peerlet
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "peerlet.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "peerlet.selector" . | nindent 2 }}
{{- end }}

{{/* The name of the objects outside the release's namespace, which two releases must not share. */}}
{{- define "peerlet.global" -}}
peerlet:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "peerlet.subject" -}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
{{- end }}

{{/* Peerlet must never run on one of its own nodes. */}}
{{- define "peerlet.pod" -}}
serviceAccountName: {{ .Release.Name }}
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: type, operator: NotIn, values: [virtual-kubelet]}]
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "peerlet.image" -}}
{{ .Values.image.repository }}:{{ default .Chart.AppVersion .Values.image.tag }}
{{- end }}

{{- define "peerlet.container" -}}
image: {{ include "peerlet.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
