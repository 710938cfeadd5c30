format: 1
name: nucleo_g0b1re
description: ST NUCLEO-G0B1RE
cpu: cortex-m0plus
clock: 64 MHz
flash: 512 KiB
ram: 144 KiB
templates: [zephyr]
verified: emulated; built with west, but that image was never run

memory:
  flash_wait_states: 2
  flash_row_bytes: 8
  cache_line_bytes: 8
  code_cache: 16
  prefetch: true

probe:
  usb_ids: ["0483:374B", "0483:3752", "0483:374A"] # ST-LINK/V2-1
  pyocd: stm32g0b1retx
  setup: # 2 wait states, prefetch and the cache.
    - {name: FLASH_ACR, address: 0x40022000, mask: 0x307, value: 0x302}
  before_run: # The cache can be reset only while it is off.
    - {name: FLASH_ACR, address: 0x40022000, mask: 0xA00, value: 0}
    - {name: FLASH_ACR, address: 0x40022000, mask: 0xA00, value: 0x800}
    - {name: FLASH_ACR, address: 0x40022000, mask: 0xA00, value: 0}
    - {name: FLASH_ACR, address: 0x40022000, mask: 0xA00, value: 0x200}

zephyr:
  board: nucleo_g0b1re
  hal: hal_stm32
  runners: [stm32cubeprogrammer, openocd, pyocd]
