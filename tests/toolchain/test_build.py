import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from firmware.probe import Probe

from loopwright.errors import DesignError, ToolError
from loopwright.toolchain import build


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    path = tmp_path / "a cache, with $paces"
    monkeypatch.setenv("LOOPWRIGHT_CACHE", str(path))
    return path


def test_sizes_agree_with_binutils():
    image = build(Probe("inputs[3] = table[(int)measurements[0]]++;", "float table[100] = {1.0f};"))
    report = subprocess.run(["arm-none-eabi-size", image.elf], capture_output=True, text=True, check=True).stdout
    text, data, bss = map(int, report.splitlines()[1].split()[:3])
    assert data >= 400
    assert image.flash_bytes == image.bin.stat().st_size == pytest.approx(text + data, abs=16)
    assert image.ram_bytes - image.stack_bytes == pytest.approx(data + bss + 8, abs=8)
    stack_top, reset = struct.unpack_from("<II", image.bin.read_bytes())
    assert stack_top == 0x20020000 - 8
    assert 0x08000000 < reset < 0x08000000 + image.flash_bytes


def test_application_uses_little_ram():
    # Two sensor frames and one request, each with a header and 30 floats.
    mailbox_bytes = 3 * (12 + 30 * 4)
    assert build(Probe(measurements=30)).ram_bytes < 2200 + mailbox_bytes


def test_builds_are_cached_by_content_and_can_run_concurrently(empty_cache):
    with ThreadPoolExecutor() as pool:
        first, second, other = pool.map(build, [Probe(), Probe(), Probe("inputs[3] = 1.0f;")])
    assert first == second
    assert first.elf.is_relative_to(empty_cache)
    assert first.bin.read_bytes() != other.bin.read_bytes()
    modification_time = first.elf.stat().st_mtime_ns
    assert build(Probe()).elf.stat().st_mtime_ns == modification_time
    first.elf.unlink()
    assert build(Probe()).elf.exists()


def test_host_compiler_flags_are_ignored(empty_cache, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-no-such-option")
    assert build(Probe(), "sil").elf.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "definitions", "message"),
    [
        ("big[(int)measurements[0]] = 1;", "volatile char big[140000];", "bytes of RAM.*131,072.*horizon"),
        ("volatile char big[140000]; big[(int)measurements[0]] = 1;", "", r"\(140,\d+ of them stack"),
        ("inputs[3] = big[(int)measurements[0]];", "const char big[1100000] = {1};", "flash.*smaller network"),
    ],
)
def test_oversized_image_is_rejected(step, definitions, message):
    with pytest.raises(DesignError, match=f"does not fit the STM32F405.*{message}"):
        build(Probe(step, definitions))
    assert build(Probe(step, definitions), "mps2-an386").elf.exists()


HEAP = "void *volatile kept; void *_sbrk(int size) { static char heap[64]; return heap + size; }"
RECURSION = "__attribute__((noipa)) float f(float x) { return x > 1.0f ? f(x - 1.0f) * f(x - 2.0f) : x; }"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "definitions", "message"),
    [
        ("inputs[3] = (float)(measurements[0] * 0.1);", "", "__a(eabi_d|dddf3).*double"),
        ("kept = malloc(4);", HEAP, "malloc.*heap"),
        ("inputs[3] = f(measurements[0]);", RECURSION, "f can call itself"),
        ("volatile char array[(int)measurements[0]]; array[0] = 0;", "", "variable length"),
        ("not C", "", "(?s)Building 'probe' for 'stm32f405' failed.*error"),
    ],
)
def test_injected_defects_are_detected(step, definitions, message):
    with pytest.raises(ToolError, match=message):
        build(Probe(step, definitions))


def test_float_maths_functions_link_no_doubles():
    unary = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp expm1 log log1p sqrt erf floor ceil"
    calls = [f"{name}f(measurements[0])" for name in unary.split()]
    binary = ("pow", "atan2", "hypot", "fmod", "remainder", "fmin", "fmax")
    calls += [f"{name}f(measurements[0], measurements[1])" for name in binary]
    assert build(Probe(f"inputs[3] = {' + '.join(calls)};")).ram_bytes < 3000


def test_invalid_arguments_are_rejected_before_compiling(empty_cache):
    with pytest.raises(DesignError, match="Did you mean 'stm32f405'"):
        build(Probe(), "stm32f4")
    with pytest.raises(DesignError, match="acados back end cannot run on 'stm32f405'"):
        build(Probe(backend="acados"))
    with pytest.raises(DesignError, match=r"lw\.Design.*got str"):
        build("design.py")
    assert not empty_cache.exists()


def test_unwritable_cache_raises_tool_error(empty_cache):
    empty_cache.write_text("a file")
    with pytest.raises(ToolError, match="LOOPWRIGHT_CACHE"):
        build(Probe())
