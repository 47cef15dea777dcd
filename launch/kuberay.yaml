# kubectl create secret generic ray-token --from-literal=token="$(openssl rand -hex 32)"
# kubectl apply -f launch/kuberay.yaml
# Set the image, and a claim that many nodes can write. A retry runs the same command again.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cas
spec:
  entrypoint: >-
    python -m cas_dist train experiment=cas cluster=multi_node run=/shared/runs/cas
    cluster.wait_s=900
  submissionMode: K8sJobMode
  backoffLimit: 20
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image cas-dist:gpu
          env: &env
            - { name: RAY_AUTH_MODE, value: token }
            - { name: RAY_AUTH_TOKEN, valueFrom: { secretKeyRef: { name: ray-token, key: token } } }
  rayClusterSpec:
    rayVersion: 2.61.0
    headGroupSpec:
      rayStartParams: { num-cpus: "0" }
      template:
        spec:
          securityContext: &user { fsGroup: 1000 }
          containers:
            - name: head
              image: *image
              env: *env
              resources: { limits: { cpu: 8, memory: 32Gi } }
              volumeMounts: &mounts
                - { name: shared, mountPath: /shared }
          volumes: &volumes
            - { name: shared, persistentVolumeClaim: { claimName: cas-shared } }
    workerGroupSpecs:
      - groupName: gpus
        replicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                env: *env
                resources: { limits: { cpu: 64, memory: 512Gi, nvidia.com/gpu: 8 } }
                volumeMounts: *mounts
                # For tool=python, whose sandbox creates user namespaces:
                # securityContext:
                #   seccompProfile: { type: Unconfined }
                #   appArmorProfile: { type: Unconfined }
            volumes: *volumes
