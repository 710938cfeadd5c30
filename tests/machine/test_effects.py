"""What each instruction declares that it reads and writes is what it does on the emulator.

Ordering trusts those declarations. A new instruction fails here until `FORMS` has operands for it.
"""

import importlib
import pkgutil
from pathlib import Path
from typing import NamedTuple

import pytest

from microtune.machine import isa
from microtune.machine.assembler import Assembler
from microtune.machine.instructions import Instruction
from microtune.machine.isa.helium import HeliumAssembler
from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register, asr, at, lsl, post, pre, ror
from microtune.model.graph import Graph, Node, Tensor
from microtune.program.call import Call
from microtune.program.library import Library
from microtune.tir.kernel import Routine
from microtune.tir.loops import LoopBuilder
from tests.support import needs
from tests.support.devices import device_outputs, loader_for

# The words of a state are six registers, three sets of flags, floats, and memory. See effects.c.
R = a, b, c, d, index, pointer = [Register(number) for number in range(6)]
X = x, y, z, _, _, x_pointer = [Register(number) for number in range(10, 16)]
S = s0, s1, s2 = [Register(number, bank="s") for number in range(3)]
Q = q0, q1, q2, _ = [Register(number, bank="q") for number in range(4)]
FLAGS = {"flags": 1 << 6, "lane flags": 1 << 7, "float flags": 1 << 8}
MEMORY = {"memory": 0x7F << 25}

ADDRESSES = at(pointer, 4), post(pointer, 4), pre(pointer, 4)
INDEXED = Address(pointer, index=lsl(index, 2))

# For mnemonics that take the same operands, each way to give them.
FORMS = {
    Thumb2Assembler: {
        "add adds adc adcs sub subs sbc sbcs rsb rsbs and ands bic bics eor eors orr orrs orn": [
            (a, b, c), (a, b, 5), (a, b, lsl(c, 3)),
        ],
        "asr asrs lsl lsls lsr lsrs ror rors": [(a, b, c), (a, b, 5)],
        "cmn cmp teq tst mov movs mvn mvns": [(a, b), (a, 5)],
        "addw subw": [(a, b, 1001)],
        "movw movt": [(a, 1001)],
        "clz rev rev16 sxtb sxth uxtb uxth": [(a, b)],
        "sxtb16 uxtb16": [(a, b), (a, ror(b, 8))],
        "sxtab sxtab16 sxtah uxtab uxtab16 uxtah": [(a, b, c), (a, b, ror(c, 8))],
        "bfc": [(a, 4, 8)],
        "bfi sbfx ubfx": [(a, b, 4, 8)],
        "ssat usat": [(a, 8, b), (a, 8, asr(b, 2))],
        "ssat16 usat16": [(a, 8, b)],
        "mul sdiv udiv smuad smuadx smusd smusdx smulbb smulbt smultb smultt": [(a, b, c)],
        "smulwb smulwt smmul smmulr pkhbt qadd qadd8 qadd16 qsub qsub8 qsub16": [(a, b, c)],
        "shadd16 shsub16 uqadd8 uqsub8 usad8 sel": [(a, b, c)],
        "sadd8 sadd16 ssub8 ssub16 uadd8 uadd16 usub8 usub16": [(a, b, c)],
        "pkhtb": [(a, b, asr(c, 16))],
        "mla mls smlad smladx smlsd smlsdx smlabb smlabt smlatb smlatt": [(a, b, c, d)],
        "smlawb smlawt smmla smmlar usada8 smull umull smlal smlald umaal umlal": [(a, b, c, d)],
        "ldr ldrb ldrh ldrsb ldrsh str strb strh": [(a, each) for each in (*ADDRESSES, INDEXED)],
        "ldrd strd": [(a, b, each) for each in ADDRESSES],
        "vmov": [(s0, a), (a, s0)],
        "vmov.f32 vcmp.f32": [(s0, s1)],
        "vadd.f32 vdiv.f32 vfma.f32 vmul.f32 vsub.f32": [(s0, s1, s2)],
        "vcvt.s16.f32": [(s0, s0, 1)],
        "vcvt.s32.f32": [(s0, s0, 23)],
        "vldr vstr": [(s0, at(pointer, 4))],
        "vldmia vstmia": [((s0, s1), at(pointer)), ((s0, s1), post(pointer, 8))],
        "vmrs": [("APSR_nzcv", "fpscr")],
    },
    Thumb1Assembler: {
        "muls": [(a, b, a)],
        "ldm stm": [((a, b), pre(pointer, 8))],
    },
    HeliumAssembler: {
        "vldrb.u8 vldrb.s16 vldrb.s32 vldrh.s16 vldrh.s32 vldrw.u32": [(q0, e) for e in ADDRESSES],
        "vstrb.8 vstrb.16 vstrb.32 vstrh.16 vstrh.32 vstrw.32": [(q0, each) for each in ADDRESSES],
        "vldrb.u32": [(q0, each) for each in ADDRESSES],
        "vst40.8 vst41.8 vst42.8 vst43.8": [(tuple(Q), at(pointer)), (tuple(Q), post(pointer, 64))],
        "veor vmin.s8 vmin.s16 vmin.u32 vmax.s16 vmax.s32": [(q0, q1, q2)],
        "vsub.i32 vadd.f32 vsub.f32 vmul.f32": [(q0, q1, q2), (q0, q1, a)],
        "vabs.s32 vclz.i32 vcvt.f32.s32 vcvta.s32.f32": [(q0, q1)],
        "vdup.32": [(q0, a)],
        "vand vmin.s32 vmax.s8 vmulh.s32 vrshl.s32 vmaxnm.f32 vminnm.f32": [(q0, q1, q2)],
        "vadd.i32 vqadd.s32 vmul.i32 vqrdmulh.s32 vfma.f32": [(q0, q1, q2), (q0, q1, a)],
        "vshl.s32 vqshl.s32": [(q0, q1, q2), (q0, q1, 3)],
        "vshr.s32 vshr.u32 vrshr.s32": [(q0, q1, 3)],
        "vmla.s32 vmlas.s32 vqrdmlah.s32 vfmas.f32": [(q0, q1, a)],
        "vmladav.s8 vmladav.s16 vmladava.s8 vmladava.s16": [(a, q0, q1)],
        "vmov.even vmov.odd": [(q0, a, b)],
    },
    RiscVAssembler: {
        "add and mul sll sra sub xor": [(x, y, z)],
        "addi slli srai srli": [(x, y, 5)],
        "lui": [(x, 5)],
        "mv": [(x, y)],
        "lb lbu lh lhu lw sb sh sw": [(x, at(x_pointer, 4))],
    },
}  # fmt: skip


def _each(text):
    return "; ".join(text.format(n=n, at=4 * n) for n in range(6))


_THUMB = (
    ".syntax unified; .thumb; .thumb_func; run_on: push {r4-r7, lr}; mov r7, r0; mov r6, r1;"
    f" ldr r0, [r7, #24]; msr APSR_nzcvq, r0; %s; {_each('ldr r{n}, [r7, #{at}]')}; blx r6;"
    f" {_each('str r{n}, [r7, #{at}]')}; mrs r0, APSR; str r0, [r7, #24]; %s; pop {{r4-r7, pc}}"
)
# Bit 18 of FPSCR keeps Helium's tail predication off.
_THUMB2 = _THUMB % (
    "ldr r0, [r7, #28]; msr APSR_g, r0; ldr r0, [r7, #32]; orr r0, r0, #1 << 18; vmsr fpscr, r0;"
    " add r0, r7, #36; vldmia r0, {s0-s15}",
    "str r0, [r7, #28]; vmrs r0, fpscr; str r0, [r7, #32]; add r0, r7, #36; vstmia r0, {s0-s15}",
)
_RISCV = (
    f"run_on: mv t0, a0; mv t1, a1; mv t2, ra; {_each('lw a{n}, {at}(t0)')}; jalr t1;"
    f" {_each('sw a{n}, {at}(t0)')}; jr t2"
)


class Bench(NamedTuple):
    core: str
    run_on: str  # Loads a state into the registers, calls an instruction, and stores them back.
    registers: list[Register]
    floats: list[Register]

    @property
    def places(self):
        """Each one's words of the state, as a mask."""
        general = {register: 1 << n for n, register in enumerate(self.registers)}
        floats = {
            each: 0xF << 9 + 4 * each.number if each.bank == "q" else 1 << 9 + each.number
            for each in self.floats
        }
        return general | floats | FLAGS | MEMORY


BENCHES = {
    Thumb2Assembler: Bench("cortex-m4f", _THUMB2, R, S),
    Thumb1Assembler: Bench("cortex-m0plus", _THUMB % ("", ""), R, []),
    HeliumAssembler: Bench("cortex-m55", _THUMB2, R, Q),
    RiscVAssembler: Bench("rv32imc", _RISCV, X, []),
}


def _instructions(assembler):
    """The table's, and those that the methods which every assembler has come to."""
    asm, (first, second, third, *_) = assembler("all"), BENCHES[assembler].registers
    for mnemonics, forms in FORMS[assembler].items():
        for mnemonic in mnemonics.split():
            for operands in forms:
                asm.emit(mnemonic, *operands)
    if assembler is Thumb2Assembler:
        asm.emit("sub", a, b, 1, condition="mi")
        asm.emit("vmov.f32", s0, s1, condition="gt")
    for value in (5, -200, 300, 0x12345):
        asm.constant(first, value)
        asm.add_constant(first, second, value)
    for name in ("add", "sub", "mul", "and", "xor"):
        asm.compute(name, first, second, third)
    asm.shift("asr", first, second, 3)
    return list(dict.fromkeys(item for item in asm.block if isinstance(item, Instruction)))


def _observed_masks(assembler, instructions):
    """For each instruction, what `observe` in effects.c gives."""
    bench, code = BENCHES[assembler], LoopBuilder()
    names, count = [f"instruction{n}" for n in range(len(instructions))], len(bench.places)
    for name, instruction in zip(names, instructions, strict=True):
        asm = assembler(name)
        asm.block.append(instruction)
        code.link(asm.finish())
    lines = f".text; .global run_on; .type run_on, %function; .balign 4; {bench.run_on};"
    prototype = "void run_on(uint32_t *state, void (*instruction)(void));"
    code.link(Routine("run_on", lines.replace(";", "\n"), "assembly", prototype))
    source = f"""
        enum {{ PLACE_COUNT = {count} }};
        static const uint32_t PLACES[] = {{{", ".join(map(hex, bench.places.values()))}}};
        static void (*const INSTRUCTIONS[])(void) = {{{", ".join(names)}}};
        {Path(__file__).with_name("effects.c").read_text()}
        static void observe_all(int32_t *masks) {{
            for (int i = 0; i < {len(names)}; i++) {{
                observe(INSTRUCTIONS[i], (uint32_t *)masks + i * (1 + PLACE_COUNT));
            }}
        }}
    """
    masks = Tensor("masks", (len(names), 1 + count), "int32")
    code.call(Routine("observe_all", source, stack_bytes=1024), code.tensor(masks).at())
    node = Node("RESHAPE", (Tensor("unused", masks.shape, "int32"),), (masks,))
    graph, calls = Graph(node.inputs, node.outputs, (node,)), [Call.of(node, code.finish())]
    with loader_for(bench.core) as loader:
        library = Library("effects", graph, loader.board.target, calls)
        ((observed,),) = device_outputs(loader, library, [[]])
    return observed.view("uint32").reshape(masks.shape).tolist()


def _observed(places, changed, *dependents):
    depends_on = dict(zip(places, dependents, strict=True))
    writes = {place for place, mask in places.items() if mask & changed}
    results = sum(places[place] for place in writes)
    # An instruction may leave some flags, or some of memory, as they were. That is not a read.
    reads = {
        place
        for place, mask in places.items()
        if depends_on[place] & results & ~(mask if isinstance(place, str) else 0)
    }
    reads_flags = not reads.isdisjoint(FLAGS)
    keeps_a_flag = depends_on["flags"] & FLAGS["flags"] and not reads_flags
    sets = "other" if "flags" not in writes else "some" if keeps_a_flag else "all"
    return {
        "reads": reads - FLAGS.keys(),
        "writes": writes - FLAGS.keys(),
        "reads_flags": reads_flags,
        "writes_flags": "none" if writes.isdisjoint(FLAGS) else sets,
    }


def _declared(assembler, instruction):
    unit = instruction.opcode.unit
    reads = {each for each in instruction.reads if assembler.written(each) != "zero"}
    return {
        "reads": reads | ({"memory"} if unit == "load" else set()),
        "writes": instruction.writes | ({"memory"} if unit == "store" else set()),
        "reads_flags": instruction.reads_flags,
        "writes_flags": instruction.opcode.writes_flags,
    }


@pytest.mark.parametrize("assembler", BENCHES)
def test_instructions_do_what_they_declare(assembler):
    needs.emulator_for(BENCHES[assembler].core)
    instructions, wrong = _instructions(assembler), []
    for instruction, masks in zip(
        instructions, _observed_masks(assembler, instructions), strict=True
    ):
        text = f"{instruction.mnemonic} {', '.join(map(assembler.written, instruction.operands))}"
        observed = _observed(BENCHES[assembler].places, *masks)
        wrong += [
            f"{text}: {effect} is {observed[effect]}, not {declared}"
            for effect, declared in _declared(assembler, instruction).items()
            if observed[effect] != declared
        ]
    assert not wrong, "\n".join(wrong)


def test_every_instruction_is_tested():
    tested = {each.opcode for assembler in FORMS for each in _instructions(assembler)}
    for module in pkgutil.iter_modules(isa.__path__, f"{isa.__name__}."):
        for member in vars(importlib.import_module(module.name)).values():
            if isinstance(member, type) and issubclass(member, Assembler):
                assert set(getattr(member, "opcodes", {}).values()) <= tested, member
