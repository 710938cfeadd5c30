"""Short pieces of assembly cost what the manuals, or Arm's overlap rules, say."""

import pytest

import microtune
from tests.support import needs
from tests.support.devices import loader_for
from tests.support.planted import programs

REPEATS = 100
_VMLADAVA, _VLDRB = "vmladava.s8 r2, q0, q1", "vldrb.8 q2, [%0]"
_VSTRB = "vstrb.8 q3, [%0]"
COSTS = {
    "cortex-m0plus": {
        "muls r2, r3": 1,
        "ldr r2, [%0]": 2,
        "push {r2, r3}; pop {r2, r3}": 6,
        "cmp r2, r2; bne 1f; 1:": 2,
        "cmp r2, r2; beq 1f; nop; 1:": 3,
    },
    "cortex-m7": {
        "add.w r2, r2, #1; add.w r3, r3, #1": 1,  # They issue together.
        "mul r2, r2, r3": 2,  # Each waits for the product before it.
        "mla r2, r3, r3, r2": 1,  # An accumulator is needed a cycle late.
        "mla r2, r3, r3, r2; str r3, [%0]": 2,  # A pair has one multiply or one store.
    },
    "cortex-m55": {
        f"{_VMLADAVA}; {_VMLADAVA}": 4,
        f"{_VMLADAVA}; {_VLDRB}": 2,  # Their pipes differ, so they overlap.
        f"{_VLDRB}; {_VLDRB}": 4,
        f"{_VSTRB}; {_VMLADAVA}; {_VLDRB}": 5,  # A load stalls two cycles after a vector store,
        f"{_VSTRB}; {_VMLADAVA}; ldr.w r3, [%0]": 4,  # whatever it loads,
        f"{_VSTRB}; {_VMLADAVA}; nop.w; {_VLDRB}": 5,  # but not three cycles after,
        f"{_VSTRB}; {_VMLADAVA}; str.w r3, [%0]": 3,  # and a store does not.
        "vmul.i32 q0, q1, q1; vadd.i32 q2, q0, q0": 3,  # The product is late.
        "ldr.w r2, [%0]; add.w r3, r2, r2": 3,
        "adds r2, r2, r2; movs r3, #1": 1,  # They issue together.
    },
    "rv32imc": {"mul t1, t1, t1; lw t1, 0(%0)": 2},
}


def _repeated(assembly, cpu, count):
    clobbers = '"t1"' if "riscv" in cpu.features else '"r2", "r3", "cc"'
    start, pointer = ("", "r") if "riscv" in cpu.features else (".syntax unified\\n", "l")
    text = f"{start}.rept {count}\\n{assembly}\\n.endr"
    return f'__asm__ volatile("{text}" :: "{pointer}"((uintptr_t)output & ~3u) : {clobbers});'


@pytest.mark.parametrize("core", COSTS)
def test_each_piece_costs_what_its_rules_say(core):
    needs.emulator_for(core)
    cpu = microtune.load_board(core).cpu
    bodies = [_repeated(text, cpu, n * REPEATS) for text in COSTS[core] for n in (1, 2)]
    with loader_for(core) as loader, loader(programs(cpu, *bodies)) as device:
        ticks = [device.session.run(number).ticks for number in range(len(bodies))]
    costs = [(twice - once) / REPEATS for once, twice in zip(ticks[::2], ticks[1::2], strict=True)]
    noise = 0.4 if core == "cortex-m7" else 0.05  # It mispredicts some of the harness's branches.
    assert costs == pytest.approx(list(COSTS[core].values()), abs=noise)


@pytest.mark.parametrize(
    "core",
    [
        "cortex-m0plus",
        *(pytest.param(core, marks=pytest.mark.slow) for core in ("cortex-m4f", "cortex-m55")),
    ],
)
def test_flash_waits_for_what_its_cache_cannot_hold(core, tmp_path):
    needs.emulator_for(core)
    (tmp_path / "board.yaml").write_text(
        f"extends: {core}\nmemory: {{flash_wait_states: 50, code_cache: 2K, shares_cache: true}}"
    )
    board = microtune.load_board(tmp_path / "board.yaml")
    read = (
        "static const volatile int *rows; static const int flash[1024] = {1}; rows = flash;"
        " for (int i = 0; i < 4096; i++) (void)rows[i * 2 & %d];"
    )
    with (
        loader_for(board) as loader,
        loader(programs(board.cpu, read % 127, read % 1023)) as device,
    ):
        held, streamed = (device.session.run(number).ticks for number in range(2))
    assert (device.conditions.timing, device.conditions.wait_states) == ("estimated cycles", 50)
    assert streamed - held == pytest.approx(50 * 4096, rel=0.15)


@pytest.mark.parametrize(
    ("memory", "rows_read"),
    [
        ("data_cache: 2K", 64),
        pytest.param("data_cache: 512", 4 * 64, marks=pytest.mark.slow),
        pytest.param("prefetch: false", 4 * 64, marks=pytest.mark.slow),  # It has no data cache.
    ],
)
def test_a_vector_waits_once_for_each_row_that_is_not_cached(memory, rows_read, tmp_path):
    needs.emulator_for("cortex-m55")
    (tmp_path / "board.yaml").write_text(
        "extends: cortex-m55\n"
        f"memory: {{flash_wait_states: 100, flash_row_bytes: 16, code_cache: 4K, {memory}}}"
    )
    board = microtune.load_board(tmp_path / "board.yaml")
    read = (
        "static %s char rows[1024] __attribute__((aligned(16))) = {1};"
        " for (int i = 0; i < 4 * 64; i++)"
        ' __asm__ volatile("vldrb.8 q0, [%%0]" :: "r"(rows + i %% 64 * 16) : "d0", "d1");'
    )
    module = programs(board.cpu, read % "const", read % "")
    with loader_for(board) as loader, loader(module) as device:
        from_flash, again, from_ram = (device.session.run(number).ticks for number in (0, 0, 1))
    assert from_flash == again  # The caches were emptied.
    assert from_flash - from_ram == pytest.approx(100 * rows_read, abs=500)


@pytest.mark.slow
def test_a_line_that_is_being_filled_delays_a_core_that_is_timed_in_blocks(tmp_path):
    (tmp_path / "board.yaml").write_text(
        "extends: cortex-m0plus\nmemory: {flash_wait_states: 9, flash_row_bytes: 8,"
        " code_cache: 2K, data_cache: 2K, cache_line_bytes: 32, fills_lines: true}"
    )
    board = microtune.load_board(tmp_path / "board.yaml")
    read = (
        "static %s int words[256] __attribute__((aligned(32))) = {1};"
        " const volatile int *at = words; for (int i = 0; i < 256; i++) (void)at[i];"
    )
    with (
        loader_for(board) as loader,
        loader(programs(board.cpu, read % "const", read % "")) as device,
    ):
        from_flash, from_ram = (device.session.run(number).ticks for number in range(2))
    lines, first_row, whole_line = 32, 9, 4 * (9 + 1)
    assert lines * first_row < from_flash - from_ram < lines * whole_line
