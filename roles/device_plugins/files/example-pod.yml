---
# A pod with all of its node's rails and one GPU. It prints what a training job depends on, and ends.
apiVersion: v1
kind: Pod
metadata:
  name: railyard-example
spec:
  restartPolicy: Never
  # RoCE's GIDs, rdma_cm and the interface names in /etc/nccl.conf all belong to the host's interfaces.
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  containers:
    - name: job
      # The plugins provide no libraries. The image needs libibverbs and the NIC's provider.
      image: nvcr.io/nvidia/pytorch:25.01-py3
      # A pod cannot set its memlock limit. It inherits containerd's, which the role memlock raises.
      command: [sh, -exc, "ulimit -l; ibv_devinfo; nvidia-smi -L; df -h /dev/shm; cat /etc/nccl.conf"]
      resources:
        limits:
          # rdma/ and the fabric's name. One claim gives all the rails.
          rdma/fabric: 1
          nvidia.com/gpu: 1
      volumeMounts:
        - name: shm
          mountPath: /dev/shm
        - name: nccl-conf
          mountPath: /etc/nccl.conf
          readOnly: true
  volumes:
    # Without this, /dev/shm has 64 MiB. What is used counts towards the pod's memory.
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 16Gi
    - name: nccl-conf
      hostPath:
        path: /etc/nccl.conf
        type: File
