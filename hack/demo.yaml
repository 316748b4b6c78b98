apiVersion: v1
kind: Namespace
metadata:
  name: demo
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
  namespace: demo
spec:
  replicas: 2
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      nodeSelector:
        kubernetes.io/hostname: remote
      tolerations:
      - {key: virtual-kubelet.io/provider, value: peerlet, effect: NoSchedule}
      containers:
      - name: hello
        image: busybox:1.36
        command:
        - sh
        - -c
        # As PID 1 the shell ignores SIGTERM unless it traps it, and a drain would take 30 s.
        - trap exit TERM; echo "hello from $HOSTNAME" | tee /tmp/index.html; httpd -f -p 8080 -h /tmp & wait
        resources:
          requests: {cpu: 10m, memory: 16Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: hello
  namespace: demo
spec:
  selector: {app: hello}
  ports:
  - {port: 80, targetPort: 8080}
---
# With no toleration, this pod stays home.
apiVersion: v1
kind: Pod
metadata:
  name: caller
  namespace: demo
spec:
  containers:
  - name: caller
    image: busybox:1.36
    command: [sh, -c, trap exit TERM; sleep 2000000000 & wait]
