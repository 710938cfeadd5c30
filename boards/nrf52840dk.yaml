format: 1
name: nrf52840dk
aliases: [nrf52840dk_nrf52840]
description: Nordic nRF52840 DK
cpu: cortex-m4f
clock: 64 MHz
flash: 1 MiB
ram: 256 KiB
templates: [zephyr]
verified: emulated; built with west, but that image was never run

memory:
  flash_wait_states: 2
  flash_row_bytes: 8
  cache_line_bytes: 8
  code_cache: 2 KiB

probe:
  usb_ids: ["1366:1015", "1366:1051", "1366:1061"] # SEGGER's on-board J-Link.
  pyocd: nrf52840
  setup: # The clock and the wait states are fixed.
    - {name: NVMC_ICACHECNF, address: 0x4001E540, value: 1}
  before_run: # Switching the cache off empties it.
    - {name: NVMC_ICACHECNF, address: 0x4001E540, value: 0}
    - {name: NVMC_ICACHECNF, address: 0x4001E540, value: 1}

zephyr:
  board: nrf52840dk/nrf52840
  hal: hal_nordic
  runners: [nrfutil, nrfjprog, jlink, pyocd]
