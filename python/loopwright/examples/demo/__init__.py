"""The plant and design file of `loopwright demo`. The design needs the model that the demo fits."""

from pathlib import Path

from loopwright.plants import dc_motor

DESIGN_FILE = Path(__file__).with_name("design.py")
MOTOR = dc_motor(friction=0.08, friction_speed=0.2)
