# A Job that may run remotely, and does not count a hand-back or a lost pod as a failure of its work.
apiVersion: batch/v1
kind: Job
metadata: {name: crunch}
spec:
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
      containers:
        - name: crunch
          image: busybox:1.36
          command: [echo, done]
          resources:
            requests: {cpu: 100m}
