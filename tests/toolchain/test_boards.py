import json
import re
import subprocess
import zipfile
from importlib.resources import files
from xml.etree import ElementTree

import pytest
from firmware.probe import Probe

import loopwright as lw
from loopwright.boards import BOARDS
from loopwright.errors import DesignError, ToolError
from loopwright.examples import dc_motor
from loopwright.files import FIRMWARE_DIRECTORY
from loopwright.toolchain import build

# The example's wiring, around a controller that compiles in a third of the time.
PID_DESIGN = lw.Design(
    lw.PID(dc_motor.motor, dt=dc_motor.design.dt, track="speed", kp=1, bounds={"voltage": (-24, 24)}),
    supervisor=dc_motor.design.supervisor,
    standalone=dc_motor.design.standalone,
)


@pytest.mark.slow
@pytest.mark.parametrize("standalone", [False, True])
@pytest.mark.parametrize("board", [name for name, board in BOARDS.items() if board.is_chip])
def test_every_board_builds_and_only_a_standalone_image_has_a_motor(board, standalone):
    image = build(PID_DESIGN, board, standalone=standalone)
    symbols = subprocess.check_output(["arm-none-eabi-nm", image.elf], text=True)
    assert "lw_board_init" in symbols
    assert bool(re.search(r" lw_\w*(motor|adc)", symbols)) == standalone


def test_solver_builds_for_a_cortex_m7():
    assert build(dc_motor.design, "nucleo-h743zi2", standalone=True).flash_bytes > 10_000


def test_board_is_loaded_from_a_user_directory(tmp_path, monkeypatch):
    for suffix in (".c", ".json"):
        (tmp_path / f"mine{suffix}").write_bytes((FIRMWARE_DIRECTORY / f"boards/stm32f405{suffix}").read_bytes())
    monkeypatch.setenv("LOOPWRIGHT_BOARDS", str(tmp_path))
    assert b"image 1 for mine" in build(Probe(), "mine").bin.read_bytes()
    (tmp_path / "mine.c").write_text("#error changed")
    with pytest.raises(ToolError, match="changed"):
        build(Probe(), "mine")
    valid_entries = json.loads((tmp_path / "mine.json").read_text())
    for entries, message in (
        ({"version": 1, "kind": "cortex_m"}, "'title' is missing"),
        (valid_entries | {"qemu": ["-M", "a"]}, "qemu must be"),
        ({"version": 2}, "version must be 1"),
    ):
        (tmp_path / "mine.json").write_text(json.dumps(entries))
        with pytest.raises(DesignError, match=message):
            build(Probe(), "mine")


def test_stm32f4_registers_agree_with_the_svd():
    with (files("pyocd") / "debug/svd/svd_data.zip").open("rb") as file:
        device = ElementTree.fromstring(zipfile.ZipFile(file).read("STM32F429x.svd"))
    svd_values = {}
    for peripheral in device.iter("peripheral"):
        kind = re.sub(r"^C_|\d+$|(?<=GPIO).|_Common", "", peripheral.findtext("name"))
        for register in peripheral.iter("register"):
            name = f"{kind}_{register.findtext('name').partition('_')[0]}"
            if kind == "DBG":
                name = register.findtext("name")
            offset = int(register.findtext("addressOffset"), 0)
            svd_values.setdefault(name, set()).update({offset, offset + int(peripheral.findtext("baseAddress"), 0)})
            for field in register.iter("field"):
                bits = svd_values.setdefault(f"{name}_{field.findtext('name').removesuffix('0')}", set())
                bits.add(int(field.findtext("bitOffset")))
    text = "".join(
        (FIRMWARE_DIRECTORY / "boards" / name).read_text() for name in ("stm32/registers.h", "stm32f4/family.h")
    )
    definitions = re.findall(r"#define (\w+)\S* (?:LW_REGISTER.*(0x\w+)u|.*<< (\d+))\)", text)
    assert len(definitions) > 80
    assert [name for name, address, bit in definitions if int(address or bit, 0) not in svd_values.get(name, ())] == []
