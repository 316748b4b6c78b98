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
        - trap exit TERM; while true; do echo "hello from $HOSTNAME"; sleep 5 & wait; done
        resources:
          requests: {cpu: 10m, memory: 16Mi}
