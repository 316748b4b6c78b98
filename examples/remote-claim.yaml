# Reads the claim "data-set", which the lender keeps in this namespace's remote one.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: input
  annotations: {peerlet.dev/remote-claim: data-set}
spec:
  storageClassName: peerlet
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: reader}
spec:
  restartPolicy: Never
  tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
  containers:
    - name: reader
      image: busybox:1.36
      command: [ls, /input]
      volumeMounts: [{name: input, mountPath: /input}]
  volumes:
    - name: input
      persistentVolumeClaim: {claimName: input, readOnly: true}
