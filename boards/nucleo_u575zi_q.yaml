format: 1
name: nucleo_u575zi_q
description: ST NUCLEO-U575ZI-Q
cpu: cortex-m33
clock: 160 MHz
flash: 2 MiB
ram: 768 KiB
templates: [zephyr]
verified: emulated; built with west, but that image was never run

memory:
  flash_wait_states: 4
  flash_row_bytes: 16
  cache_line_bytes: 16
  code_cache: 8 KiB
  shares_cache: true
  prefetch: true
  prefetches_data: true
  miss_cycles: 3

probe:
  usb_ids: ["0483:374E", "0483:374F", "0483:3753", "0483:3754"] # STLINK-V3
  pyocd: stm32u575zitx
  setup: # 4 wait states, prefetch and the cache, then the 16 MHz oscillator.
    - {name: FLASH_ACR, address: 0x40022000, mask: 0x10F, value: 0x104}
    - {name: ICACHE_CR, address: 0x40030400, mask: 0x1, value: 0x1}
    - {name: RCC_CR, address: 0x46020C00, mask: 0x100, value: 0x100}
    - {name: RCC_CR, address: 0x46020C00, mask: 0x400, until: 0x400}
    - {name: RCC_CFGR1, address: 0x46020C1C, mask: 0x3, value: 0x1}
  before_run:
    - {name: ICACHE_CR, address: 0x40030400, mask: 0x2, value: 0x2}
    - {name: ICACHE_SR, address: 0x40030404, mask: 0x1, until: 0}

zephyr:
  board: nucleo_u575zi_q
  hal: hal_stm32
  runners: [stm32cubeprogrammer, openocd, pyocd]
  config: [CONFIG_CACHE_MANAGEMENT=y]
