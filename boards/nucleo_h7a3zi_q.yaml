format: 1
name: nucleo_h7a3zi_q
description: ST NUCLEO-H7A3ZI-Q
cpu: cortex-m7
clock: 280 MHz
flash: 2 MiB
ram: 1 MiB
templates: [zephyr]
verified: emulated; built with west, but that image was never run

memory:
  flash_wait_states: 6
  flash_row_bytes: 16
  code_cache: 16 KiB
  data_cache: 16 KiB
  data_cache_ways: 4
  fills_lines: true
  miss_cycles: 7
  ram_miss_cycles: 5
  code_tcm: 64 KiB
  data_tcm: 128 KiB

probe:
  usb_ids: ["0483:374E", "0483:374F", "0483:3753", "0483:3754"] # STLINK-V3
  pyocd: stm32h7a3zitxq
  ram_start: 0x24000000 # The three AXI blocks.
  setup: # 6 wait states. The caches are the core's own.
    - {name: FLASH_ACR, address: 0x52002000, mask: 0xF, value: 6}

zephyr:
  board: nucleo_h7a3zi_q
  hal: hal_stm32
  runners: [stm32cubeprogrammer, openocd]
  config: [CONFIG_CACHE_MANAGEMENT=y]
  # Zephyr's default is the first of three AXI blocks, which lie end to end.
  overlay: |
    /delete-node/ &sram1;
    /delete-node/ &sram2;
    &sram0 { reg = <0x24000000 DT_SIZE_M(1)>; };
