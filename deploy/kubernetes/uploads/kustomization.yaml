# One replica that takes uploads, and keeps them in a volume claim. An upload reaches only the replica that it is sent to.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, claim.yaml]
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: clserve
      spec:
        # Only one node can mount the claim.
        strategy: {type: Recreate, rollingUpdate: null}
        template:
          spec:
            containers:
              - name: clserve
                env:
                  - {name: CLSERVE_ALLOW_MODEL_UPLOAD, value: "true"}
                  - {name: CLSERVE_MODELS, value: ""}
            volumes:
              - name: uploads
                emptyDir: null
                persistentVolumeClaim: {claimName: clserve-uploads}
  - patch: |-
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: clserve
      spec: {minReplicas: 1, maxReplicas: 1}
