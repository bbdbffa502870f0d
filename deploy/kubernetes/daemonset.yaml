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
  # Named buffers wait with holder.yaml's pod meanwhile, and limits in the state folder.
  updateStrategy:
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpucached
      annotations:
        # With the GPU Operator's NRI plugin this gives it all GPUs, in place of the runtime class.
        nvidia.cdi.k8s.io/container.gpucached: management.nvidia.com/gpu=all
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
        # The Operator pauses this label to upgrade the driver or change MIG, and the pod leaves.
        nvidia.com/gpu.deploy.client: "true"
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
          command: [gpucached, --set, users=all, --store, /run/gpucached-store/store.sock]
          # All GPUs, without asking the device plugin for one, which would take it from the jobs.
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            # utility brings NVML, with which the daemon finds the GPUs' device nodes.
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
            - name: STATE_DIRECTORY
              value: /var/lib/gpucached
          # No memory limit: a kill for passing it would interrupt every client.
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
          # Each needs a GPU, and has the daemon allocate and export there. A full one passes.
          startupProbe:
            exec:
              command: [gpucachectl, probe]
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 60
          readinessProbe:
            exec:
              command: [gpucachectl, probe]
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 1
          livenessProbe:
            exec:
              command: [gpucachectl, probe]
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 3
          volumeMounts:
            - name: socket
              mountPath: /run/gpucached
            - name: store
              mountPath: /run/gpucached-store
              readOnly: true
            - name: state
              mountPath: /var/lib/gpucached
            - name: config
              mountPath: /etc/gpucache
              readOnly: true
      volumes:
        - name: socket
          hostPath:
            path: /run/gpucached
            type: DirectoryOrCreate
        # Not within the socket's folder, which jobs mount.
        - name: store
          hostPath:
            path: /run/gpucached-store
            type: DirectoryOrCreate
        - name: state
          hostPath:
            path: /var/lib/gpucached
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: gpucached
