"""The manual's first spin, as it is printed, on a standalone image that has no motor."""

import re
import sys
import textwrap
from pathlib import Path

import pytest

import loopwright as lw
from loopwright.errors import LinkError
from loopwright.examples import dc_motor
from loopwright.hil.launcher import launch_firmware

WALKTHROUGH = (Path(__file__).parents[2] / "docs/guides/safety.md").read_text().partition("## The first spin")[2]


def test_the_walkthrough_runs_and_ends_when_the_line_is_disconnected(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "motor", dc_motor)
    namespace = {}
    with launch_firmware(lw.build(dc_motor.design, "host", standalone=True)) as port:
        for block in re.findall(r"```python\n(.*?)```", WALKTHROUGH, re.DOTALL):
            code = re.sub(r"watch\(target, \d+\)", "watch(target, 0.3)", textwrap.dedent(block))
            exec(code.replace("/dev/ttyACM0", port), namespace)
        output = capsys.readouterr().out
        # The host's current sensor reads 0 V, which is far outside the envelope.
        assert output.index("disarmed") < output.index("stopped at the fault output")
        assert "disarmed, because the plant left its envelope (current)" in output.splitlines()[-1]

        with pytest.raises(LinkError, match="No reply"), namespace["open_target"](dc_motor.design, port=port) as target:

            def disconnect_line(*_):
                monkeypatch.setattr(target.link._port, "read", lambda size, read=target.link._port.read: read(size)[:0])

            monkeypatch.setitem(namespace, "print", disconnect_line)
            namespace["watch"](target, 1000)
