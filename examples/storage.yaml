# A StatefulSet that keeps a log of its starts in a remote volume, and has a scratch volume that goes with each pod.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
      containers:
        - name: ledger
          image: busybox:1.36
          command: [sh, -c, "date >>/data/starts; sleep 3600"]
          volumeMounts: [{name: data, mountPath: /data}, {name: scratch, mountPath: /scratch}]
      volumes:
        - name: scratch
          ephemeral:
            volumeClaimTemplate:
              spec:
                storageClassName: peerlet
                accessModes: [ReadWriteOnce]
                resources:
                  requests: {storage: 100Mi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: peerlet
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
