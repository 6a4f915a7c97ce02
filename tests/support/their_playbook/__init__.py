"""A playbook that has nothing to do with Railyard, and what the summary callback must show of it."""

import re
from pathlib import Path

ARGUMENTS = ("-i", ",".join(f"web{number}" for number in range(1, 9)), Path(__file__).with_name("theirs.yml"))

_IN_ORDER = (
    'TASK [Greet]\nok: [web[1-8]] => {\n    "msg": "hello"\n}\n',
    "I am web1",
    "I am web2",
    "TASK [Change one item]\nchanged: [web[1-8]] => (item=pear)\n",
    "theirs.yml:21\nfailed: [web[1-8]] (item=elm)",
    "not an oak",
    "...ignoring",
    "the output has been hidden",
    "fatal: [web[1-8]]: FAILED! => <host> stumbled\n",
    "got up",
    "Pausing for 1 seconds",
    "fatal: [web7, web8]: UNREACHABLE!",
    "No route to host",
    "fatal: [web3]: FAILED!",
    "no_such_variable",
    "RUNNING HANDLER [Restart]\nok: [web1, web2, web4, web5, web6]",
    "changed=1 unreachable=0 failed=1 rescued=1 ignored=2\nweb7, web8 : ",
)


def assert_summarised(output):
    assert re.search(".*".join(map(re.escape, _IN_ORDER)), output, re.DOTALL), output
    assert not re.search("hunter2|Say nothing|not for anyone|apple|WARNING", output), output
    assert output.count("stumbled") == 1
