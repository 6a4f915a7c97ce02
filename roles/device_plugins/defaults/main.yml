---
device_plugins_mode: none
device_plugins_offer: [rdma, gpu]
device_plugins_resource: ""
device_plugins_node_name: ""
device_plugins_dir: manifests
device_plugins_kubectl_host: ""
device_plugins_kubeconfig: ""
device_plugins_context: ""
device_plugins_timeout: 300
device_plugins_registry: ""
device_plugins_rdma_image: ghcr.io/mellanox/k8s-rdma-shared-dev-plugin:v1.5.3
device_plugins_gpu_image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
device_plugins_runtime_class: ""
device_plugins_selinux_type: ""
device_plugins_test_image: ""
