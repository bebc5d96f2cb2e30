apiVersion: apps/v1
kind: Deployment
metadata:
  name: clserve
spec:
  # A surge would wait for ever on a cluster with no spare GPU.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: clserve
          image: clserve:0.2.0-nvidia
          env:
            - {name: CLSERVE_DEVICE, value: gpu}
            # On the GPU, so it is no part of the container's memory.
            - {name: CLSERVE_MAX_STORE_BYTES, value: 8GiB}
          resources:
            limits: {nvidia.com/gpu: 1}
