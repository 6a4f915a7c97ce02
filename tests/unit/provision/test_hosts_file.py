import random
from dataclasses import replace

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.hosts_file import NodeNames, edit, restore
from ansible_collections.railyard.fabric.plugins.module_utils._common.managed_block import BlockError

A = NodeNames("a", ("a",), "192.0.2.1", ("192.0.2.1", "198.51.100.1"), {"rail0": "192.0.2.1"}, False)
B = NodeNames("b", ("b.example", "b"), "192.0.2.2", ("192.0.2.2",), {"rail0": "192.0.2.2"}, False)

FORMAT_1 = """\
127.0.0.1 localhost
# BEGIN railyard fabric_hosts, format 1. Changes inside this block are overwritten.
192.0.2.1 a # railyard node=a
192.0.2.1 a-rail0 # railyard node=a rail=rail0
192.0.2.2 b.example b # railyard node=b
192.0.2.2 b-rail0 # railyard node=b rail=rail0
# END railyard fabric_hosts
"""


def edited(text, nodes=(A, B), absent=(), dns=None):
    return edit(text, nodes, absent, lambda names: {name: (dns or {}).get(name, ()) for name in names})


def addresses(text, name):
    rows = (line.partition("#")[0].split() for line in text.splitlines())
    return {row[0] for row in rows if name in map(str.lower, row[1:])}


def test_format_1_is_written_and_read():
    assert edited("127.0.0.1 localhost\n") == FORMAT_1
    assert edited(FORMAT_1, nodes=[], absent=["a", "b"]) == FORMAT_1


def test_a_node_that_left_the_inventory_leaves_the_file():
    assert edited(FORMAT_1, [A]) == "".join(line for line in FORMAT_1.splitlines(True) if "node=b" not in line)


def test_only_the_name_leaves_a_loopback_line():
    text = edited("127.0.0.1\tlocalhost A # mine\r\n::1 ip6-localhost a\n")
    assert text.startswith(
        "# railyard replaced: 127.0.0.1\tlocalhost A # mine\r\n127.0.0.1\tlocalhost # mine\r\n"
        "# railyard replaced: ::1 ip6-localhost a\n::1\tip6-localhost\n"
    )


@pytest.mark.parametrize(
    ("text", "dns", "expected"),
    [
        ("", {"a": ["198.51.100.1"]}, set()),
        ("", {"a": ["198.51.100.99"]}, {"192.0.2.1"}),
        ("127.0.1.1 a\n198.51.100.1 a\n", {}, {"198.51.100.1"}),
        ("198.51.100.99 a\n", {"a": ["198.51.100.1"]}, {"192.0.2.1"}),
    ],
)
def test_a_name_is_taken_only_if_it_does_not_work(text, dns, expected):
    assert addresses(edited(text, dns=dns), "a") == expected


def test_a_missing_address_keeps_its_entry_and_a_removed_rail_does_not():
    assert edited(FORMAT_1, [replace(A, hostname_address=None, rails={"rail0": None})], ["b"]) == FORMAT_1
    assert addresses(edited(FORMAT_1, [replace(A, rails={})], ["b"]), "a-rail0") == set()


def test_a_name_moves_only_from_a_node_that_left_the_inventory():
    successor = replace(A, node="new", hostname_address="192.0.2.9", rails={"rail0": "192.0.2.9"})
    assert addresses(edited(FORMAT_1, [successor]), "a") == {"192.0.2.9"}
    with pytest.raises(BlockError, match="a is the name of both new and a"):
        edited(FORMAT_1, [successor], absent=["a"])


def test_someones_line_inside_the_block_survives():
    assert edited(FORMAT_1.replace("# END", "192.0.2.50 nfs\n# END")) == FORMAT_1 + "192.0.2.50 nfs\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FORMAT_1.replace("# END railyard fabric_hosts\n", ""), "see line 2"),
        ("# mine\n127.0.0.1 localhost\r127.0.1.1 a\r", "Line 2 has a carriage return"),
        (FORMAT_1 * 2, "see line 2, 7, 9, 14"),
        (FORMAT_1.replace("format 1", "format 12"), "a later release"),
    ],
)
def test_a_damaged_or_newer_block_is_refused(text, message):
    with pytest.raises(BlockError, match=message):
        edited(text)


@pytest.mark.parametrize("seed", range(300))
def test_other_lines_survive_and_a_second_edit_changes_nothing(seed):
    pick = random.Random(seed)
    theirs = ["", "# a b", "\udcff junk", "192.0.2.50\tnfs  aa # a", "fe80::1%lo x", "  ::1 localhost "]
    ours = [f"{address} {names}" for address in ("127.0.1.1", *A.own_addresses) for names in ("a", "x B", "a-rail0 y")]
    lines = [pick.choice(theirs + ours) + pick.choice(["\n", "\r\n"]) for _ in range(pick.randrange(8))]
    nodes = [replace(node, repoint=pick.random() < 0.3) for node in (A, B)]
    once = edited("".join(lines), nodes)

    assert edited(once, nodes) == once
    assert restore(once) == "".join(lines)
    remaining = iter(once.splitlines(keepends=True))
    assert all(line in remaining for line in lines if line.rstrip("\r\n") in theirs)
    assert addresses(once, "x") == addresses("".join(lines), "x")
    assert addresses(once, "b") == {"192.0.2.2"}
    assert set() < addresses(once, "a") <= set(A.own_addresses)


@pytest.mark.parametrize("seed", range(300))
def test_removal_undoes_any_series_of_edits_and_keeps_lines_added_between_them(seed):
    pick = random.Random(seed)
    names = ("a", "x B", "a-rail0 y", "localhost a b # mine ", "b\tb.example", "nfs", "A a")
    lines = [f"{pick.choice(['127.0.1.1', ' ::1', *A.own_addresses])} {pick.choice(names)}" for _ in range(7)]
    theirs = "".join(line + pick.choice(["\n", "\r\n"]) for line in lines[: pick.randrange(8)])
    text = theirs = theirs.rstrip("\r\n") if pick.random() < 0.3 else theirs
    for number in range(3):
        nodes = [replace(node, repoint=pick.random() < 0.3) for node in pick.sample([A, B], pick.randint(1, 2))]
        text = edited(text, nodes)
        assert edited(text, nodes) == text
        if pick.random() < 0.3:
            text, theirs = (f"198.51.100.{number} new\n{part}" for part in (text, theirs))
    assert restore(text) == restore(theirs) == theirs


def test_a_shortened_line_that_someone_has_changed_stays_beside_the_original():
    text = edited("127.0.0.1 localhost a\n").replace("\tlocalhost\n", "\tlocalhost cache\n")
    assert restore(text) == "127.0.0.1 localhost a\n127.0.0.1\tlocalhost cache\n"
