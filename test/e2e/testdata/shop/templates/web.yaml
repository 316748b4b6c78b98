apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-web
spec:
  selector: {app: web}
  ports: [{port: 8080}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-web
data:
  index.cgi: |
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    stock=$(wget -qO- "http://$DB:8080/stock") && echo "$GREETING $stock"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: {{ .Values.image }}
          command: [httpd, -f, -p, "8080", -h, /www]
          env:
            - {name: DB, value: {{ .Release.Name }}-db}
            - {name: GREETING, value: {{ .Values.greeting | quote }}}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          volumeMounts: [{name: site, mountPath: /www/cgi-bin}]
      volumes:
        - name: site
          configMap: {name: {{ .Release.Name }}-web, defaultMode: 0555}
