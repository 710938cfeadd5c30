"""The Cortex-M55: an estimate from Arm's overlap rules, which is not fitted to any silicon.

A vector instruction holds one of three pipes for two cycles, so neighbours overlap only where
their pipes differ. docs/emulator.md has the rules in words, and marks those that are assumptions.
"""

from dataclasses import replace
from functools import partial

from microtune.emulator.cores.rules import Cost, Fields, Pipe, Rule, Rules, Trait, is_wide_thumb

_REFILL = "branch_cycles"

_QUICK, _SLOW = Cost(), Cost(latency="multiply_latency")
_FOLDS = Cost(traits=Trait.FOLDS)
_BRANCH = Cost(taken=_REFILL)
_STORE = Cost(pipe=Pipe.MEMORY)
# It may be to PC.
_LOAD = Cost(pipe=Pipe.MEMORY, latency="load_latency", taken=_REFILL, traits=Trait.LOADS)
_FLOAT = Cost(pipe=Pipe.MULTIPLY, latency="float_latency")
_DIVIDE = Cost("divide_cycles", latency="divide_cycles")
_VECTOR = Cost(pipe=Pipe.INTEGER, busy="vector_cycles")
_SLOW_VECTOR = replace(_VECTOR, latency="vector_latency")
_NARROWING = replace(_VECTOR, latency="narrowing_latency")
_PRODUCT = Cost(pipe=Pipe.MULTIPLY, busy="vector_cycles", latency="vector_latency")
_VECTOR_LOAD = Cost(pipe=Pipe.MEMORY, busy="vector_cycles", traits=Trait.LOADS)
_VECTOR_STORE = replace(_VECTOR_LOAD, load_stall="store_load_stall", traits=Trait.FORWARDS)


def _words(count: int, loads: bool) -> Cost:
    cycles = max((count + 1) // 2, 1)
    return replace(_LOAD if loads else _STORE, issue=cycles, busy=cycles, latency=cycles + 1)


def _list(fields: Fields) -> Cost:
    return _words(sum(fields.get(letter, 0).bit_count() for letter in "lLx"), "L" in fields)


def _float_list(fields: Fields) -> Cost:
    return _words(fields["x"], bool(fields["y"]))


def _gather(fields: Fields) -> Cost:
    """Or a scatter. `x` gives the size of an element, and two move in a cycle."""
    cycles = max(8 >> fields.get("x", 2), 2)
    access = _VECTOR_LOAD if "D" in fields else _VECTOR_STORE
    return replace(access, issue=cycles - 1, busy=cycles, latency=cycles)


def _or_or_move(fields: Fields) -> Cost:
    """VORR of a vector with itself is VMOV."""
    return _PRODUCT if fields["N"] == fields["M"] else _VECTOR


_NARROW = [
    Rule("00000000 00mmmddd", _FOLDS),  # MOVS
    Rule("000110.m mmnnnddd", _QUICK),  # ADDS, SUBS of registers
    Rule("000111.. ..nnnddd", _FOLDS),  # ADDS, SUBS of an immediate
    Rule("000..... ..mmmddd", _QUICK),  # Shifts
    Rule("00101nnn ........", _QUICK),  # CMP
    Rule("001..ddd ........", _FOLDS),  # MOVS, ADDS, SUBS of an immediate
    Rule("01000010 01mmmddd", _QUICK),  # RSBS
    Rule("01000010 ..mmmnnn", _QUICK),  # TST, CMP, CMN
    Rule("01000011 01mmmddd", _SLOW),  # MULS
    Rule("010000.. ..mmmddd", _QUICK),
    Rule("01000100 dmmmmddd", _BRANCH),  # ADD, which may be to PC
    Rule("01000101 nmmmmnnn", _QUICK),  # CMP
    Rule("01000110 dmmmmddd", replace(_FOLDS, taken=_REFILL)),  # MOV
    Rule("01000111 .mmmm...", _BRANCH),  # BX, BLX
    Rule("01001ddd ........", _LOAD),
    Rule("0101011m mmnnnddd", _LOAD),
    Rule("01010..m mmnnnaaa", _STORE),
    Rule("01011..m mmnnnddd", _LOAD),
    Rule("10010aaa ........", _STORE),
    Rule("10011ddd ........", _LOAD),
    Rule("011.0... ..nnnaaa", _STORE),
    Rule("011.1... ..nnnddd", _LOAD),
    Rule("10000... ..nnnaaa", _STORE),
    Rule("10001... ..nnnddd", _LOAD),
    Rule("10100ddd ........", _QUICK),  # ADR
    Rule("10101ddd ........", _FOLDS),  # ADD from SP
    Rule("10110000 ........", _FOLDS),  # ADD, SUB to SP
    Rule("1011.0.1 .....nnn", _BRANCH),  # CBZ, CBNZ
    Rule("10110010 ..mmmddd", _FOLDS),  # Extensions
    Rule("10111010 ..mmmddd", _QUICK),  # REV
    Rule("1011010x llllllll", _list),  # PUSH
    Rule("1011110x LLLLLLLL", _list),  # POP
    Rule("10111110 10101011", Cost(traits=Trait.CALLS_HOST)),
    Rule("10111111 ........", _FOLDS),  # IT, NOP
    Rule("11000nnn llllllll", _list),
    Rule("11001nnn LLLLLLLL", _list),
    Rule("1101.... ........", replace(_FOLDS, taken=_REFILL)),  # B<cond>
    Rule("11100... ........", replace(_FOLDS, taken=_REFILL)),
]

_WIDE = [
    Rule("1110100. .0.0nnnn llllllll llllllll", _list),
    Rule("1110100. .0.1nnnn LLLLLLLL LLLLLLLL", _list),
    Rule("11101000 1101nnnn 11110000 000.mmmm", _BRANCH),  # TBB, TBH
    Rule("1110100. .1.0nnnn aaaammmm ........", _STORE),  # STRD
    Rule("1110100. .1.1nnnn ddddhhhh ........", _LOAD),  # LDRD
    Rule("11101010 0101nnnn 10..dddd ....mmmm", _QUICK),  # CSEL and its kin
    Rule("11101010 0101dddd ....1111 ....11.1", _SLOW),  # Helium's saturating scalar shifts
    Rule("11101010 0101EEE0 mmmmOOO1 ....1101", _QUICK),  # LSLL, ASRL
    Rule("11101010 0101EEE0 ....OOO1 ....1111", _QUICK),  # The same by an immediate
    Rule("11101010 0101EEE. ....OOO1 ....11.1", _SLOW),  # Other shifts of a pair
    Rule("11101010 010.1111 0...dddd ....mmmm", _QUICK),  # MOV, shifts
    Rule("1110101. ....nnnn 0000dddd 0000mmmm", _QUICK),
    Rule("1110101. ....nnnn 0...dddd ....mmmm", _SLOW),  # A shifted operand
    Rule("11110000 00..1111 1100.... .......1", Cost(issue=0, not_taken=3)),  # LE, LETP
    Rule("11110000 00..nnnn 11101000 00000001", _QUICK),  # VCTP
    Rule("11110000 0...nnnn 11.0.... .......1", _BRANCH),  # WLS, DLS
    Rule("11110... ........ 1....... ........", _BRANCH),
    Rule("11110.10 .100.... 0...dddd ........", _QUICK),  # MOVW, MOVT
    Rule("11110.11 0110nnnn 0...dddd ........", _QUICK),  # BFI
    Rule("11110.11 ....nnnn 0...dddd ........", _SLOW),  # SSAT, USAT, SBFX, UBFX
    Rule("11110... ....nnnn 0...dddd ........", _QUICK),
    Rule("11111000 0..0nnnn aaaa0000 00..mmmm", _STORE),
    Rule("11111000 ...0nnnn aaaa.... ........", _STORE),
    Rule("1111100. ...11111 dddd.... ........", _LOAD),
    Rule("1111100. 0..1nnnn dddd0000 00..mmmm", _LOAD),
    Rule("1111100. ...1nnnn dddd.... ........", _LOAD),
    Rule("11111010 0...nnnn 1111dddd 0000mmmm", _QUICK),  # Shifts by a register
    Rule("11111010 0...1111 1111dddd 1.00mmmm", _QUICK),  # Extensions with no rotation
    Rule("11111010 1001nnnn 1111dddd 10..mmmm", _QUICK),  # REV, RBIT
    Rule("11111010 101.nnnn 1111dddd 1000mmmm", _QUICK),  # SEL, CLZ
    Rule("11111010 ....nnnn 1111dddd ....mmmm", _SLOW),  # DSP
    Rule("11111011 0...nnnn aaaadddd ....mmmm", _SLOW),  # Multiplies
    Rule("11111011 10.1nnnn 1111dddd 1111mmmm", _DIVIDE),  # SDIV, UDIV
    Rule("11111011 1...nnnn ddddhhhh ....mmmm", _SLOW),  # Long multiplies
]

_FPU = [
    Rule("11101100 0100nnnn aaaa101. 00.1DDD.", _FLOAT),  # VMOV from two registers
    Rule("11101100 0101nnnn dddd101. 00.1MMM.", _FLOAT),  # VMOV to two registers
    Rule("11101101 ..00nnnn NNN.10.. ........", replace(_STORE, traits=Trait.FORWARDS)),  # VSTR
    Rule("11101101 ..01nnnn DDD.10.. ........", _LOAD),  # VLDR
    Rule("1110110. ...ynnnn NNN.101. xxxxxxxx", _float_list),
    Rule("11101110 1110.... aaaa1010 ...1....", _QUICK),  # VMSR
    Rule("11101110 1111.... dddd1010 ...1....", _QUICK),  # VMRS
    Rule("11101110 1..0DDD0 aaaa1011 .0.10000", _VECTOR),  # VDUP
    Rule("11101110 ...0DDD. aaaa10.. ...1....", _FLOAT),  # VMOV from a register
    Rule("11101110 ...1NNN. dddd10.. ...1....", _FLOAT),  # VMOV to a register
    Rule("11101110 1.11.... DDD.10.. .0.0....", _FLOAT),  # VMOV of an immediate
    Rule("11101110 1.110100 NNN.10.. .1.0MMM.", _FLOAT),  # VCMP
    Rule("11101110 1.110101 NNN.10.. .1.0....", _FLOAT),  # VCMP with zero
    Rule("11101110 1.111.1. DDD.10.. .1.0....", _FLOAT),  # VCVT to or from fixed point
    Rule("111.1110 1.11.... DDD.10.. .1.0MMM.", _FLOAT),
    Rule("111.1110 ....NNN. DDD.10.. ...0MMM.", _FLOAT),
]

_HELIUM_MEMORY = [
    Rule("11101100 0001nnnn DDD01111 000.aaaa", replace(_PRODUCT, busy=1)),  # VMOV to two lanes
    Rule("11101100 0000nnnn NNN01111 000.dddd", replace(_PRODUCT, busy=1)),  # VMOV from two lanes
    Rule("111.1100 1.00nnnn NNN0111x x...MMM.", _gather),
    Rule("111.1100 1.01nnnn DDD0111x x...MMM.", _gather),
    Rule("11111101 ...0MMM. NNN1111. ........", _gather),
    Rule("11111101 ...1MMM. DDD1111. ........", _gather),
    Rule("11111100 1..0nnnn PPP1111. .......0", _VECTOR_STORE),  # VST2
    Rule("11111100 1..0nnnn QQQ1111. .......1", _VECTOR_STORE),  # VST4
    Rule("11111100 1..1nnnn PPP1111. .......0", _VECTOR_LOAD),  # VLD2
    Rule("11111100 1..1nnnn QQQ1111. .......1", _VECTOR_LOAD),  # VLD4
    Rule("1110110. ....nnnn ...01111 1.......", _STORE),  # VLDR, VSTR of a system register
    Rule("111.110. ...0nnnn NNN1111. ........", _VECTOR_STORE),
    Rule("111.110. ...1nnnn DDD1111. ........", _VECTOR_LOAD),
    Rule("111.110. ...0.nnn NNN0111. ........", _VECTOR_STORE),  # Narrowing
    Rule("111.110. ...1.nnn DDD0111. ........", _VECTOR_LOAD),  # Widening
]

_HELIUM_REDUCTIONS = [
    Rule("111.1110 1111..01 EEE01111 00.0MMM0", _PRODUCT),  # VADDV
    Rule("111.1110 1OOO1001 EEE01111 00.0MMM0", _PRODUCT),  # VADDLV
    Rule("111.1110 111011.0 dddd1111 .0.0MMM0", _PRODUCT),  # VMAXNMV, VMINNMV
    Rule("111.1110 1110...0 dddd1111 .0.0MMM0", _SLOW_VECTOR),  # VMAXV, VMINV
    Rule("111.1110 10..NNN0 dddd1111 .0.0MMM1", _VECTOR),  # VABAV
    Rule("111.1110 1111NNN. EEE.111. .0.0MMM.", _PRODUCT),  # VMLADAV, VMLSDAV
    Rule("111.1110 1OOONNN. EEE.111. .0.0MMM.", _PRODUCT),  # Their long forms
]

_HELIUM = [
    Rule("11111110 0.110001 ...01111 01001101", _QUICK),  # VPST, VPNOT
    Rule("11111110 0.11NNN1 DDD01111 .0.0MMM1", _VECTOR),  # VPSEL
    Rule("111.1110 0.11NNN1 ....1111 .0.0MMM.", _PRODUCT),  # VCMP, VPT: of floats,
    Rule("111.1110 0.11NNN1 ....1111 .1.0mmmm", _PRODUCT),
    Rule("11111110 0...NNN1 ....1111 .0.0MMM.", _PRODUCT),  # and of integers.
    Rule("11111110 0...NNN1 ....1111 .1.0mmmm", _PRODUCT),
    Rule("11101110 0...eee1 DDD.1111 .110ooo.", _VECTOR),  # VIDUP and its kin
    Rule("111.1110 0.11..01 DDD11110 0110mmmm", _VECTOR),  # VSHL by a scalar
    Rule("111.1110 0.11...1 DDD11110 .110mmmm", _SLOW_VECTOR),  # VRSHL, VQSHL by a scalar
    Rule("11111110 0...NNN1 DDD11110 .110mmmm", _VECTOR),  # VBRSR
    Rule("111.1110 0.111111 DDD.1110 .0.0MMM1", _PRODUCT),  # VCVTB, VMAXNMA
    Rule("111.1110 0.11..01 DDD.1110 00.0MMM1", _VECTOR),  # VSHLL by the whole width
    Rule("111.1110 0.11..11 DDD.1110 10.0MMM1", _VECTOR),  # VMAXA, VMINA
    Rule("111.1110 0.11...1 DDD.1110 .0.0MMM1", _NARROWING),  # VMOVN, VQMOVN
    Rule("111.1110 0...NNN. DDD.1110 .0.0MMM.", _PRODUCT),  # Multiplies of two vectors,
    Rule("111.1110 0...NNN. DDD.1110 .1.0mmmm", _PRODUCT),  # and by a scalar.
    Rule("111.1110 0.11NNN0 DDD.1111 .0.0MMM1", _PRODUCT),  # VQDMULL
    Rule("111.1110 0.11NNN0 DDD.1111 .1.0mmmm", _PRODUCT),  # The same, and floats, by a scalar
    Rule("111.1110 0...NNN. DDD.1111 .0.0MMM.", _VECTOR),  # VCADD, VADC
    Rule("111.1110 0...NNN. DDD.1111 .1.0mmmm", _VECTOR),  # VADD, VSUB of a scalar
    Rule("111.1110 1.0..... DDD.1111 .1.0MMM.", _NARROWING),  # VSHRN and its kin
    Rule("11101110 1.1..... DDD01111 1100mmmm", _VECTOR),  # VSHLC
    Rule("111.1110 1.1..... DDD.1111 01.0MMM0", _VECTOR),  # VSHLL, VMOVL
    Rule("11101111 0.10NNN0 DDD00001 .1.1MMM0", _or_or_move),
    Rule("111.1111 0...NNN0 DDD00100 .1.0MMM0", _VECTOR),  # VSHL
    Rule("111.1111 0...NNN0 DDD0010. .1..MMM0", _SLOW_VECTOR),  # VQSHL, VRSHL
    Rule("111.1111 0...NNN0 DDD01000 .1..MMM0", _VECTOR),  # VADD, VSUB
    Rule("111.1111 0...NNN0 DDD01... .1..MMM0", _PRODUCT),  # VMUL, VQDMULH, and floats
    Rule("111.1111 0...NNN0 DDD00... .1..MMM0", _VECTOR),
    Rule("111.1111 1.000... DDD01110 01.1....", _PRODUCT),  # VMOV of an immediate
    Rule("111.1111 1.000... DDD011.. 0101....", _PRODUCT),
    Rule("111.1111 1.000... DDD0...0 0101....", _PRODUCT),
    Rule("111.1111 1.000... DDD0.... 01.1....", _VECTOR),  # VORR, VBIC, VMVN of one
    Rule("111.1111 1....... DDD00.1. 01.1MMM0", _SLOW_VECTOR),  # VRSHR, VQSHL
    Rule("111.1111 1....... DDD00... 01.1MMM0", _VECTOR),  # Other shifts
    Rule("111.1111 1....... DDD011.. 01.1MMM0", _PRODUCT),  # VCVT to or from fixed point
    Rule("11111111 1.11..00 DDD00... .1.0MMM0", _VECTOR),  # VREV, VCLZ, VMVN, VQABS
    Rule("11111111 1.11..01 DDD000.. .1.0MMM0", _VECTOR),  # VABS, VNEG of integers
    Rule("11111111 1.11.... DDD00... .1.0MMM0", _PRODUCT),  # The same of floats, VRINT, VCVT
    Rule("1111110. ....NNN0 DDD01000 .1.0MMM0", _PRODUCT),  # VCADD, VCMLA of floats
]

_RULES = [*_NARROW, *_WIDE, *_FPU, *_HELIUM_MEMORY, *_HELIUM_REDUCTIONS, *_HELIUM]
CORTEX_M55_RULES = partial(Rules, is_wide_thumb, _RULES)
