"""The Cortex-M0 and M0+, from table 3-1 of their manuals."""

from microtune.cores.core import Costs
from microtune.emulator.cores.rules import Cost, Fields, Rule, Rules, is_wide_thumb


def cortex_m0_rules(costs: Costs) -> Rules:
    """The two differ only in how long their pipelines take to refill after a branch."""
    refill, listing = costs["branch_cycles"], costs["list_cycles"]

    def transfer(fields: Fields) -> Cost:
        return Cost(listing + fields["l"].bit_count())

    def pop_and_return(fields: Fields) -> Cost:
        return Cost(2 + listing + fields["l"].bit_count() + refill)

    access, jump = Cost(costs["access_cycles"]), Cost(1 + refill)
    return Rules(
        is_wide_thumb,
        [
            Rule("01000011 01......", Cost(costs["multiply_cycles"])),
            Rule("01000111 ........", jump),  # BX, BLX
            Rule("010001.0 1....111", jump),  # ADD or MOV to PC
            Rule("01001... ........", access),  # LDR of a literal
            Rule("0101.... ........", access),  # Loads and stores: a register offset,
            Rule("011..... ........", access),  # words and bytes,
            Rule("100..... ........", access),  # halfwords, and the stack.
            Rule("10111101 llllllll", pop_and_return),
            Rule("1011.10l llllllll", transfer),  # PUSH, POP
            Rule("1100.... llllllll", transfer),  # STM, LDM
            Rule("1101.... ........", Cost(taken=refill)),  # B<cond>
            Rule("11100... ........", jump),  # B
            Rule("111..... ........ ........ ........", Cost(2 + refill)),  # BL, MRS, barriers
        ],
        costs,
    )
