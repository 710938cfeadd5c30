format: 1
name: ek_ra8d1
description: Renesas EK-RA8D1
cpu: cortex-m85
clock: 480 MHz
flash: 2016 KiB
ram: 896 KiB # The other 128 KiB are tightly coupled.
templates: [zephyr]
verified: emulated; built with west and stand-ins for parts of its SDK

# Flash has 4 wait states on a bus at half the core's rate.
memory:
  flash_wait_states: 9
  flash_row_bytes: 16
  code_cache: 16 KiB
  data_cache: 16 KiB

probe:
  usb_ids: ["1366:1024", "1366:0105"] # SEGGER's on-board J-Link.
  pyocd: r7fa8d1bh
  ram_start: 0x22000000
  setup: # The buses at half the core's rate, 4 wait states, and the flash's own cache.
    - {name: PRCR, address: 0x4001E3FA, bits: 16, value: 0xA501}
    - {name: SCKDIVCR, address: 0x4001E020, value: 0x11111111}
    - {name: PRCR, address: 0x4001E3FA, bits: 16, value: 0xA500}
    - {name: FLWT, address: 0x4001C11C, bits: 8, value: 4}
    - {name: FCACHEIV, address: 0x4001C104, bits: 16, value: 1}
    - {name: FCACHEIV, address: 0x4001C104, bits: 16, mask: 0x1, until: 0}
    - {name: FCACHEE, address: 0x4001C100, bits: 16, value: 1}
  before_run:
    - {name: FCACHEIV, address: 0x4001C104, bits: 16, value: 1}
    - {name: FCACHEIV, address: 0x4001C104, bits: 16, mask: 0x1, until: 0}

zephyr:
  board: ek_ra8d1
  hal: hal_renesas
  needs_sdk: true # gcc 12 does not know the core.
  oldest: "4.3" # Earlier ones may leave its caches off.
  runners: [jlink, pyocd]
  config: [CONFIG_CACHE_MANAGEMENT=y, CONFIG_DCACHE=y] # Zephyr leaves the data cache off.
