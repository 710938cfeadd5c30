format: 1
name: mps2_an386
description: Arm MPS2 with AN386, under QEMU
cpu: cortex-m4f
clock: 25 MHz
flash: 4 MiB
ram: 4 MiB
templates: [zephyr]
verified: built with west, run in QEMU
qemu: mps2-an386

memory:
  flash_wait_states: 0

probe:
  pyocd: cortex_m
  code_in_ram: true
  ram_start: 0x20000000

zephyr:
  board: mps2/an386
