"""An RV32IMC core that runs one instruction at a time."""

from functools import partial

from microtune.emulator.cores.rules import Cost, Rule, Rules, is_wide_riscv

_LOAD, _JUMP, _BRANCH = Cost("load_cycles"), Cost("jump_cycles"), Cost(taken="branch_cycles")
_LAST = " ........ ........"

# A pattern has the halfword with the opcode first.
_RULES = [
    Rule("010..... ......00", _LOAD),  # C.LW
    Rule("010..... ......10", _LOAD),  # C.LWSP
    Rule(".01..... ......01", _JUMP),  # C.J, C.JAL
    Rule("100..... .0000010", _JUMP),  # C.JR, C.JALR
    Rule("11...... ......01", _BRANCH),  # C.BEQZ, C.BNEZ
    Rule("........ .0000011" + _LAST, _LOAD),
    Rule("........ .110.111" + _LAST, _JUMP),  # JAL, JALR
    Rule("........ .1100011" + _LAST, _BRANCH),
    Rule(".000.... .0110011 0000001. ........", Cost("multiply_cycles")),
    Rule(".0...... .0110011 0000001. ........", Cost("high_multiply_cycles")),
    Rule(".1...... .0110011 0000001. ........", Cost("divide_cycles")),
]
RV32_RULES = partial(Rules, is_wide_riscv, _RULES)
