"""Random pod templates and patches of them, and a job's manifest as a person writes it."""

JOB = """\
# The nightly run.
apiVersion: v1
kind: ConfigMap
metadata: {name: notes}
data: {since: 2026-01-01, at: 12:30}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          containers:
            - name: pytorch  # not the sidecar
              image: train
              env:
                - {name: HF_TOKEN, value: hush}
                # For the ticket.
                - name: NCCL_DEBUG
                  value: INFO
              resources:
                limits: {nvidia.com/gpu: 8}

    # As many as there are nodes.
    Worker:
      replicas: 3
      template:
        spec:
          containers:
            - name: logs
              image: logs
            - name: worker
              image: train
              resources:
                limits:
                  nvidia.com/gpu: 8
              args:
                - |
                  # Not a comment.
                  torchrun train.py
"""

_VALUES = ("1", "y", "no", "1e3", "0o7", "^mlx5_0,=a", "a: b # c", "é\n'\"", "", "eth0", "{{ x }}")


def _some(rng, items):
    return rng.sample(items, rng.randint(0, len(items)))


def _fields(rng, **fields):
    return {name: fields[name] for name in _some(rng, list(fields))}


def random_template(rng):
    main = _fields(
        rng,
        env=[{"name": name, "value": rng.choice(_VALUES)} for name in _some(rng, "ABC")],
        args=_some(rng, ["a", "b", "c"]),
        volumeMounts=[{"mountPath": f"/{name}", "name": name} for name in _some(rng, "uv")],
        resources=_fields(rng, limits=_fields(rng, cpu="1", memory="1Gi")),
        securityContext={"capabilities": {"add": ["NET_RAW"]}},
        ports=[{"containerPort": 1, "name": "a"}],
    )
    spec = _fields(
        rng,
        hostNetwork=False,
        tolerations=[{"key": "a"}, {"key": "b"}],
        volumes=[{"name": name, "hostPath": {"path": "/a"}} for name in _some(rng, "uv")],
    )
    metadata = _fields(rng, metadata={"annotations": _fields(rng, a="1", b="2")})
    return {**metadata, "spec": {**spec, "containers": [{**main, "name": "pytorch"}, {"name": "logs"}]}}


def random_patch(rng):
    def item(key, name, /, **fields):
        return {key: name, **({"$patch": "delete"} if rng.random() < 0.4 else fields)}

    main = _fields(
        rng,
        env=[item("name", name, value=rng.choice(_VALUES)) for name in _some(rng, "ABD")],
        args=rng.choice([None, _some(rng, ["a", "b", "d"])]),
        volumeMounts=[item("mountPath", f"/{name}", name="w") for name in _some(rng, "uw")],
        resources={"limits": {"rdma/fabric": "1", **_fields(rng, cpu=None, memory="2Gi")}},
        securityContext={"capabilities": {"add": ["NET_RAW", "IPC_LOCK"]}},
        ports=[{"containerPort": rng.choice([1, 2]), "name": "b"}],
    )
    memory = {"emptyDir": {"medium": "Memory"}, "$retainKeys": ["emptyDir", "name"]}
    spec = _fields(
        rng,
        hostNetwork=rng.choice([True, None]),
        tolerations=[{"key": "a"}, {"key": "b"}, {"key": "c"}],
        volumes=[item("name", name, **memory) for name in _some(rng, "uw")],
    )
    metadata = _fields(rng, metadata={"annotations": {"k8s.v1.cni.cncf.io/networks": "a,b", **_fields(rng, a=None)}})
    return {**metadata, "spec": {**spec, "containers": [{"name": "pytorch", **main}]}}
