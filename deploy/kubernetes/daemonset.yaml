# One gpucached on each GPU node. docs/fleet.md explains the choices.
apiVersion: v1
kind: Namespace
metadata:
  name: gpucache
  labels:
    # The baseline standard forbids hostPID and hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpucached
  namespace: gpucache
data:
  gpucached.conf: |
    [daemon]
    # For each runAsUser, in each GPU. limit.user.UID gives one of them another.
    limit.user = 50%

    [host]
    capacity = 8GiB
    limit.user = 50%
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpucached
  namespace: gpucache
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpucached
  # A restart frees the node's named buffers, so you choose when each node's happens.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpucached
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      priorityClassName: system-node-critical
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      # The daemon needs a client's pid to name it, to find its cgroup and to see it die.
      hostPID: true
      containers:
        - name: gpucached
          image: gpucache:0.1.0
          command: [gpucached, --set, users=all]
          # All GPUs, without asking the device plugin for one, which would take it from the jobs.
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            # utility brings NVML, with which the daemon finds the GPUs' device nodes.
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
          # No memory limit: a kill for passing it would cost every client its buffers.
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
          securityContext:
            # Root only because the kubelet makes the socket's folder root's.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          readinessProbe:
            exec:
              command: [gpucachectl, stats]
            timeoutSeconds: 5
          volumeMounts:
            - name: socket
              mountPath: /run/gpucached
            - name: config
              mountPath: /etc/gpucache
              readOnly: true
      volumes:
        - name: socket
          hostPath:
            path: /run/gpucached
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: gpucached
