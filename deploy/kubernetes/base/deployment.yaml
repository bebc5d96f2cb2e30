apiVersion: apps/v1
kind: Deployment
metadata:
  name: clserve
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      # Above the server's own 25 s.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # The service's name would otherwise set CLSERVE_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: clserve
          image: clserve:0.2.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: CLSERVE_API_KEY_FILE, value: /etc/clserve/keys}
            # Time for the cluster to stop sending it requests.
            - {name: CLSERVE_DRAIN_DELAY, value: "5"}
            - {name: CLSERVE_MEMORY_BUDGET, value: 1536MiB}
            # A lone request runs whatever the budget, so these three add up to it.
            - {name: CLSERVE_MAX_BINARY_BYTES, value: 512MiB}
            - {name: CLSERVE_MAX_INTERMEDIATE_BYTES, value: 512MiB}
            - {name: CLSERVE_MAX_OUTPUT_BYTES, value: 512MiB}
            - {name: CLSERVE_MAX_STORE_BYTES, value: 1GiB}
            # PoCL would start a thread for each core of the node.
            - name: POCL_MAX_PTHREAD_COUNT
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 5
            timeoutSeconds: 2
            failureThreshold: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /etc/clserve, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: uploads, mountPath: /var/lib/clserve}
            - {name: kernels, mountPath: /var/cache/clserve}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: clserve-keys}
        # Replace this with the volume that holds your models, as ../models does. To serve none, set CLSERVE_MODELS to "".
        - name: models
          emptyDir: {}
        # This outlives a container, but not its pod. ../uploads makes it a claim.
        - name: uploads
          emptyDir: {}
        - name: kernels
          emptyDir: {sizeLimit: 1Gi}
        - name: temporary
          emptyDir: {sizeLimit: 256Mi}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: clserve}
