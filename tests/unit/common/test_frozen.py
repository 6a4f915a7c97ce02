"""A class of the model behaves as a frozen dataclass, whichever of its methods is used first."""

import dataclasses
import sys
import threading

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.batch import Batch
from ansible_collections.railyard.fabric.plugins.module_utils._common.frozen import frozen, generate_all


def port_class(decorate):
    class Port:
        name: str = dataclasses.field(metadata={"stored_as": "port"})
        mtu: int = 1500
        tags: tuple[str, ...] = dataclasses.field(default_factory=tuple)

    return decorate(Port)


def unpickled(model, mtu=1500):
    """An instance made as pickle makes one, without a call of `__init__`."""
    port = object.__new__(model)
    vars(port).update(name="eth1", mtu=mtu, tags=())
    return port


def refusal(change):
    with pytest.raises((dataclasses.FrozenInstanceError, TypeError)) as error:
        change()
    return error.type


USES = {
    "init": lambda model: vars(model("eth1")),
    "missing field": lambda model: refusal(model),
    "repr": lambda model: repr(unpickled(model)),
    "eq": lambda model: (unpickled(model) == unpickled(model), unpickled(model) == unpickled(model, 9000)),
    "ne": lambda model: unpickled(model) != unpickled(model),
    "hash": lambda model: hash(unpickled(model)),
    "set": lambda model: refusal(lambda: setattr(unpickled(model), "mtu", 1)),
    "delete": lambda model: refusal(lambda: delattr(unpickled(model), "mtu")),
    "fields": lambda model: [(item.name, item.default, item.metadata) for item in dataclasses.fields(model)],
    "replace": lambda model: vars(dataclasses.replace(unpickled(model), mtu=9000)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_first_use_gives_what_a_dataclass_gives(use):
    assert use(port_class(frozen)) == use(port_class(dataclasses.dataclass(frozen=True)))


def test_methods_are_generated_only_on_use_or_on_request():
    model = port_class(frozen)
    assert not callable(vars(model)["__init__"])
    generate_all()
    assert callable(vars(model)["__init__"])


def test_threads_may_use_a_class_first_at_the_same_time():
    interval_s, models, barrier = sys.getswitchinterval(), [port_class(frozen) for _ in range(20)], threading.Barrier(8)

    def use_each(_thread):
        return {(barrier.wait(30), model("eth1").mtu)[1] for model in models}

    sys.setswitchinterval(1e-6)
    try:
        assert list(Batch(use_each, range(8), 8).results().values()) == [{1500}] * 8
    finally:
        sys.setswitchinterval(interval_s)
