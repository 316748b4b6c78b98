# Without Peerlet nothing could finish a withdrawal, so the peers go while it still runs.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-unpeer
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "peerlet.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: unpeer
          {{- include "peerlet.container" . | nindent 10 }}
          args: [unpeer, --all-stored, --yes, --namespace={{ .Release.Namespace }}, --timeout={{ .Values.unpeerTimeout }}]
