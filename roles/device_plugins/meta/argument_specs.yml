---
argument_specs:
  main:
    short_description: Offer rails and GPUs to Kubernetes pods
    description:
      - Configures the RDMA shared device plugin for each node's rails, and NVIDIA's device plugin for nodes with
        GPUs. It writes the manifests to a directory, or applies them with kubectl and checks that every node advertises
        its resources. A node that does not fails with the cause and the fix.
      - Nodes that are down or outside C(--limit) keep their configuration. A node on which someone else runs one of
        these plugins, as NVIDIA's operators do, does not get Railyard's.
      - See C(docs/device-plugins.md).
    options:
      device_plugins_mode:
        description: C(render) writes files and needs no cluster. C(apply) changes the cluster and writes no files.
        type: str
        choices: [none, render, apply]
        default: none
      device_plugins_offer:
        description: Per host. The plugins that it gets if it has the devices. An empty list removes both from it.
        type: list
        elements: str
        choices: [rdma, gpu]
        default: [rdma, gpu]
      device_plugins_resource:
        description: The NAME in the resource C(rdma/NAME). By default C(fabric_name), with underscores for punctuation.
        type: str
        default: ""
      device_plugins_node_name:
        description: Per host. Its name in Kubernetes, where that cannot be found from its addresses or host name.
        type: str
        default: ""
      device_plugins_dir:
        description: The directory on the controller that C(render) writes to.
        type: str
        default: manifests
      device_plugins_kubectl_host:
        description:
          - The host that runs kubectl, with the play's C(become). By default the controller does, as the user who
            runs Ansible.
        type: str
        default: ""
      device_plugins_kubeconfig:
        description: The path of the kubeconfig on that host. By default kubectl finds its own.
        type: str
        default: ""
      device_plugins_context:
        description: The context in the kubeconfig. By default the current one.
        type: str
        default: ""
      device_plugins_timeout:
        description: How many seconds to wait for all nodes to advertise their resources.
        type: int
        default: 300
      device_plugins_registry:
        description: A host, optionally with a path, that replaces the registry in both images' names.
        type: str
        default: ""
      device_plugins_rdma_image:
        description: The RDMA plugin's image. It needs a digest, or a tag other than C(latest).
        type: str
        default: ghcr.io/mellanox/k8s-rdma-shared-dev-plugin:v1.5.3
      device_plugins_gpu_image:
        description: The image of NVIDIA's plugin, pinned in the same way.
        type: str
        default: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
      device_plugins_runtime_class:
        description: The RuntimeClass for NVIDIA's plugin, where nvidia is not the nodes' default runtime.
        type: str
        default: ""
      device_plugins_selinux_type:
        description:
          - The SELinux type of NVIDIA's plugin, where the container runtime uses SELinux. With container-selinux that
            is C(container_device_plugin_t), since an ordinary container may not connect to the kubelet.
        type: str
        default: ""
      device_plugins_test_image:
        description:
          - An image with C(/bin/sh), and for GPUs with glibc, such as C(debian:12-slim). If it is set, C(apply) ends by
            running a pod without privileges for each resource of each node, which must open the device.
        type: str
        default: ""
