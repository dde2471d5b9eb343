# A RayCluster for KubeRay 1.5.1 or later: a CPU head, and GPU workers that exist only while there are learners to train.
# clusters.md has the image and the commands.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ecoc-tune-head  # the runs and the caches, which outlive the head's pod
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ecoc-tune
spec:
  rayVersion: "2.61.0"  # the image's
  enableInTreeAutoscaling: true  # without it, no worker is ever added
  autoscalerOptions: {idleTimeoutSeconds: 300}
  authOptions: {mode: token}  # KubeRay puts the token in a Secret named after the cluster
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}  # it runs the driver, and no trials
    template:
      spec:
        securityContext: {fsGroup: 100}  # the group of the image's user, who can then write to the volume
        volumes:
          - name: kept
            persistentVolumeClaim: {claimName: ecoc-tune-head}
        containers:
          - name: ray-head
            image: &image ecoc-tune:latest  # yours
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: kept, subPath: runs, mountPath: /home/ray/ecoc-tune-runs}
              - {name: kept, subPath: caches, mountPath: /home/ray/.cache}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              resources:
                limits: {cpu: "4", memory: 14Gi, nvidia.com/gpu: "1"}
