"""The channel to a child process, and type checking of its messages."""

import os
import sys

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.channel import STUB, ChannelError, Child
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import decode
from ansible_collections.railyard.fabric.plugins.module_utils._common.loader import PACKED_BYTECODE, PACKED_TEXT
from ansible_collections.railyard.fabric.plugins.module_utils._model.operation import OBSERVE
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Limit, Lookup
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.bundle import packed_sources, probe_sources


def child(code):
    return Child([sys.executable, "-c", code])


def test_messages_are_found_among_noise():
    assert child("print('motd\\xff'); print('railyard:[1]')").receive(30) == [1]


def test_a_child_that_dies_is_reported_with_its_last_output():
    with pytest.raises(ChannelError, match="exited with status 1: This account is not available"):
        child("import sys; sys.exit('This account is not available')").receive(30)


def test_a_silent_child_times_out():
    silent = child("import sys; sys.stdin.read()")
    with pytest.raises(ChannelError, match="no response"):
        silent.receive(0.1)
    silent.process.kill()


def test_decoding_checks_types():
    assert decode(Lookup, {"addresses": ["::1"], "error": None, "later": 1}) == Lookup(("::1",), None)
    with pytest.raises(ValueError, match="addresses: expected str, got 5"):
        decode(Lookup, {"addresses": [5], "error": None})
    with pytest.raises(ValueError, match="hard"):
        decode(Limit, {"soft": 1})


@pytest.mark.parametrize("whole", [True, False])
def test_the_probe_program_has_all_that_it_imports(whole):
    sources = probe_sources(whole)
    imports = "".join(f"import railyard.{name}\n" for name in sources)
    program = child(STUB)
    program.load({**sources, "all": imports + "def main(*_): print('railyard:\"loaded\"')"}, "all", None, 30)
    assert program.receive(30) == "loaded"


@pytest.mark.parametrize("same_python", [True, False])
def test_the_packed_program_runs_as_bytecode_only_in_the_python_that_compiled_it(same_python):
    sources = packed_sources()
    if same_python:
        sources[PACKED_TEXT] = "not to be read"
    else:
        sources["packed bytecode of another Python"] = sources.pop(PACKED_BYTECODE)[:100]
    agent = child(STUB)
    agent.load(sources, "_agent.agent", None, 30)
    agent.send({"operation": OBSERVE, "arguments": {"pythons": []}})
    assert agent.receive(60)["uid"] == os.geteuid()
    agent.process.stdin.close()
