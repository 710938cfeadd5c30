/* memory.ld, which is generated, gives FLASH, RAM and mt_stack_size. */
INCLUDE memory.ld
ENTRY(mt_reset)

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > FLASH
    .text : { *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.*) . = ALIGN(4); } > FLASH

    /* The stack comes first. It is then in the RAM that has no wait states, and an overflow
     * faults at once instead of writing over data. */
    .stack (NOLOAD) : {
        mt_stack_limit = .;
        . += mt_stack_size;
        mt_stack_top = .;
    } > RAM

    /* The kernels' working memory comes before the callers' buffers, for the same reason. */
    .bss (NOLOAD) : ALIGN(8) {
        mt_bss_start = .;
        *(.bss.*_arena)
        *(.bss .bss.* COMMON)
        . = ALIGN(4);
        mt_bss_end = .;
    } > RAM AT > RAM

    /* Weights in RAM are read in runs, so they lose least in the RAM that waits. */
    .data : ALIGN(8) {
        mt_data_start = .;
        *(.data .data.*)
        . = ALIGN(4);
        mt_data_end = .;
    } > RAM AT > FLASH
    mt_data_image = LOADADDR(.data);

    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame*) }
}
