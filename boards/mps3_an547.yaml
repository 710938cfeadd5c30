format: 1
name: mps3_an547
description: Arm MPS3 with AN547, under QEMU
cpu: cortex-m55
clock: 32 MHz
flash: 512 KiB # Zephyr runs from the two tightly coupled memories.
ram: 512 KiB
templates: [emulated, zephyr]
verified: built with west, run in QEMU
qemu: mps3-an547

memory:
  flash_wait_states: 0

probe:
  pyocd: cortex_m
  code_in_ram: true
  ram_start: 0x20000000

zephyr:
  board: mps3/corstone300/an547
  config: [CONFIG_SYS_CLOCK_HW_CYCLES_PER_SEC=32000000] # Zephyr's default is the peripherals' rate.
