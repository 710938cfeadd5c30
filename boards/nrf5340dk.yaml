format: 1
name: nrf5340dk
aliases: [nrf5340dk_nrf5340_cpuapp]
description: Nordic nRF5340 DK, application core
cpu: cortex-m33
clock: 64 MHz
flash: 1 MiB
ram: 448 KiB
templates: [zephyr]
verified: emulated; built with west, but that image was never run

memory:
  flash_wait_states: 4
  flash_row_bytes: 16
  cache_line_bytes: 16
  code_cache: 8 KiB
  shares_cache: true

probe:
  usb_ids: ["1366:1055", "1366:1051", "1366:1061"] # SEGGER's on-board J-Link.
  pyocd: nrf5340_xxaa
  setup: # It starts at 64 MHz, and the wait states follow the clock.
    - {name: CACHE_ENABLE, address: 0x50001500, value: 1}
  before_run:
    - {name: CACHE_INVALIDATE, address: 0x50001504, value: 1}

serial:
  interface: 2 # The application core has the last port, whether the DK has three or two.

zephyr:
  board: nrf5340dk/nrf5340/cpuapp
  hal: hal_nordic
  runners: [jlink, nrfutil, nrfjprog]
