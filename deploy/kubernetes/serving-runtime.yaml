# For KServe. An InferenceService's storageUri is a folder of ONNX files, of pipeline files, or of both.
# Each is served under its file's or its subfolder's name. A lone ONNX file may be the storageUri itself.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: clserve
spec:
  protocolVersions: [v2]
  supportedModelFormats:
    - {name: clserve, version: "1", autoSelect: true}
    # It is taken only when an InferenceService names this runtime, so that Triton's models stay with Triton.
    - {name: onnx, version: "1", autoSelect: false}
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  containers:
    - name: kserve-container
      image: clserve:0.2.0
      command: [clserve, serve]
      args: [--port=8080, --models=/mnt/models, --pipelines=/mnt/models, --drain-delay=5, --max-store-bytes=1GiB]
      env:
        - {name: CLSERVE_MAX_BINARY_BYTES, value: 512MiB}
        - {name: CLSERVE_MAX_INTERMEDIATE_BYTES, value: 512MiB}
        - {name: CLSERVE_MAX_OUTPUT_BYTES, value: 512MiB}
        - {name: POCL_MAX_PTHREAD_COUNT, value: "2"}
      ports:
        - {containerPort: 8080, protocol: TCP}
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        initialDelaySeconds: 20
        timeoutSeconds: 2
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: uploads, mountPath: /var/lib/clserve}
        - {name: kernels, mountPath: /var/cache/clserve}
        - {name: temporary, mountPath: /tmp}
  volumes:
    - {name: uploads, emptyDir: {}}
    - {name: kernels, emptyDir: {}}
    - {name: temporary, emptyDir: {}}
