format: 1
name: nrf5340dk
aliases: [nrf5340dk_nrf5340_cpuapp]
description: Nordic nRF5340 DK, application core
cpu: cortex-m33
clock: 64 MHz
flash: 1 MiB
ram: 448 KiB
templates: [zephyr]
verified: not verified

probe:
  usb_ids: ["1366:1055", "1366:1051", "1366:1061"] # SEGGER's on-board J-Link.

serial:
  interface: 1 # The first port belongs to the network core.

zephyr:
  board: nrf5340dk/nrf5340/cpuapp
  runners: [jlink]
