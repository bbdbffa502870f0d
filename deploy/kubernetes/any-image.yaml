# A job whose image and program know nothing of gpucache. Put your own image, and in args its
# entry point and their arguments.
apiVersion: v1
kind: Pod
metadata:
  name: gpucache-any-image
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 2001
    runAsGroup: 2001
  initContainers:
    - name: gpucache
      image: gpucache-tools:0.1.0
      command: [cp, -R, /tools/., /opt/gpucache]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: tools
          mountPath: /opt/gpucache
  containers:
    - name: job
      image: docker.io/nvidia/cuda:13.0.1-base-ubuntu22.04
      # This replaces both the image's ENTRYPOINT and its CMD.
      command: [/opt/gpucache/gpucache/bin/gpucachectl, run, --limit, 25%, --]
      args: [nvidia-smi, --query-gpu=memory.total, --format=csv]
      env:
        # Fail if the daemon is away, rather than allocate outside its limits.
        - name: GPUCACHE_OPTIONS
          value: daemon=require
      resources:
        limits:
          nvidia.com/gpu: 1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: tools
          mountPath: /opt/gpucache
          readOnly: true
        - name: gpucached
          mountPath: /run/gpucached
          readOnly: true
  volumes:
    - name: tools
      emptyDir: {}
    - name: gpucached
      hostPath:
        path: /run/gpucached
        type: Directory
