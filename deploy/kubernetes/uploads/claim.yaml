apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clserve-uploads
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
