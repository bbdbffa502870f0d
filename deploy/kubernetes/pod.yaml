# A job whose image has gpucache; for any other see any-image.yaml. Put your command after the "--".
apiVersion: v1
kind: Pod
metadata:
  name: gpucache-sample
spec:
  restartPolicy: Never
  securityContext:
    # Pods of one uid share their limit and their buffers, so each tenant has its own.
    runAsNonRoot: true
    runAsUser: 2001
    runAsGroup: 2001
  containers:
    - name: job
      image: gpucache:0.1.0
      command: [gpucachectl, run, --reserve, 10%, --limit, 25%, --, gpucachectl, limit]
      env:
        # Fail if the daemon is away, rather than allocate outside its limits.
        - name: GPUCACHE_OPTIONS
          value: daemon=require,wait_ms=30s
      resources:
        limits:
          # One of the replicas that the device plugin's time slicing makes of a GPU.
          nvidia.com/gpu: 1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        # The folder, since a new daemon makes a new socket; read-only, so that no job replaces it.
        - name: gpucached
          mountPath: /run/gpucached
          readOnly: true
  volumes:
    - name: gpucached
      hostPath:
        path: /run/gpucached
        type: Directory
