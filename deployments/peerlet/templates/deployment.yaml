apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "peerlet.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "peerlet.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "peerlet.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "peerlet.selector" . | nindent 14 }}
      containers:
        - name: peerlet
          {{- include "peerlet.container" . | nindent 10 }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --node-ip=$(POD_IP)
            - --metrics-address=:8080
            - --webhook-port=9443
            - --webhook-service={{ .Release.Name }}
            - {{ print "--image=" (include "peerlet.image" .) | quote }}
            - {{ print "--csr-signer=" .Values.csrSigner | quote }}
            - {{ print "--home-api-address=" .Values.homeAPIAddress | quote }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "peerlet.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "peerlet.selector" . | nindent 6 }}
