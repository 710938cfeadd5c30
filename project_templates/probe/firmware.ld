/* memory.ld, which is generated, gives FLASH, RAM, mt_stack_size and mt_gap_size. HOT_CODE and
 * HOT_DATA are the tightly coupled memories where those are used, and otherwise FLASH and RAM. */
INCLUDE memory.ld
ENTRY(mt_reset)

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > FLASH

    /* Some chips keep their security settings soon after the vectors, and that sector is skipped. */
    .gap (NOLOAD) : { . += mt_gap_size; } > FLASH

    .hot_code : ALIGN(8) {
        mt_hot_code_start = .;
        *routines*(.text .text.*) *kernels*(.text .text.*)
        . = ALIGN(8);
        mt_hot_code_end = .;
    } > HOT_CODE AT > FLASH
    mt_hot_code_image = LOADADDR(.hot_code);

    .text : ALIGN(8) { KEEP(*(.text.mt_start)) *(.text .text.*) mt_code_end = .; } > FLASH AT > FLASH
    .rodata : { *(.rodata .rodata.*) . = ALIGN(4); } > FLASH

    /* The stack comes first, so that an overflow faults at once instead of writing over data. */
    .stack (NOLOAD) : {
        mt_stack_limit = .;
        . += mt_stack_size;
        mt_stack_top = .;
    } > HOT_DATA AT > HOT_DATA

    .arena (NOLOAD) : ALIGN(8) { *(.bss.*_arena) . = ALIGN(4); mt_hot_data_end = .; } > HOT_DATA AT > HOT_DATA

    .data : ALIGN(8) {
        mt_data_start = .;
        *(.data .data.*)
        . = ALIGN(4);
        mt_data_end = .;
    } > RAM AT > FLASH
    mt_data_image = LOADADDR(.data);
    mt_image_end = mt_data_image + SIZEOF(.data);

    .bss (NOLOAD) : ALIGN(8) {
        mt_bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(4);
        mt_bss_end = .;
    } > RAM AT > RAM

    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame*) }
}
