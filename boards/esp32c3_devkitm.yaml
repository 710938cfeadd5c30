format: 1
name: esp32c3_devkitm
description: Espressif ESP32-C3-DevKitM-1
cpu: rv32imc
clock: 160 MHz
flash: 4 MiB
ram: 320 KiB # Of 400 KiB. The rest is the cache, the ROM's data and code that has to be in RAM.
templates: [zephyr, arduino]
verified: emulated; built with west and stand-ins for parts of its SDK

# As the niccle project measured them. It gives no figure for the multiplier.
core: {load_cycles: 2, jump_cycles: 2, branch_cycles: 2}

# A miss takes 152 clocks of the dual SPI flash, which runs at half the core's rate.
memory:
  flash_wait_states: 304
  flash_row_bytes: 32
  code_cache: 16 KiB
  shares_cache: true

probe:
  usb_ids: ["10C4:EA60"] # Its CP2102N serial bridge, which also flashes it.

zephyr:
  board: esp32c3_devkitm
  hal: hal_espressif
  needs_sdk: true # For picolibc.
  runners: [esp32]

arduino:
  fqbn: "esp32:esp32:esp32c3"
  flash: 1280 KiB # The application's partition.
