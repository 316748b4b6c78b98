# Nothing here but the namespace's label knows of Peerlet. Replicas that do not fit at home run remotely.
apiVersion: v1
kind: Namespace
metadata:
  name: burst
  labels: {peerlet.dev/offload: burst}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: burst}
spec:
  replicas: 3
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: busybox:1.36
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 100m}
