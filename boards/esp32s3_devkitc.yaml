format: 1
name: esp32s3_devkitc
description: Espressif ESP32-S3-DevKitC-1, with generic C that does not use its vector unit
cpu: generic
clock: 240 MHz
flash: 8 MiB
ram: 320 KiB # Of 512 KiB. The rest is caches, the ROM's data and code that has to be in RAM.
templates: [zephyr, arduino]
verified: its generic C is emulated, but it was never built with west

# A miss takes 152 clocks of the dual SPI flash, which runs at a third of the core's rate.
memory:
  flash_wait_states: 456
  flash_row_bytes: 32
  code_cache: 16 KiB
  data_cache: 32 KiB

probe:
  usb_ids: ["10C4:EA60"] # Its CP2102N serial bridge, which also flashes it.
  wiring: Use the socket that is marked UART.

zephyr:
  board: esp32s3_devkitc/esp32s3/procpu
  hal: hal_espressif
  needs_sdk: true # For its Xtensa compiler.
  runners: [esp32]

arduino:
  fqbn: "esp32:esp32:esp32s3"
  flash: 1280 KiB # The application's partition.
