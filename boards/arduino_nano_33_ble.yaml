format: 1
name: arduino_nano_33_ble
description: Arduino Nano 33 BLE
cpu: cortex-m4f
clock: 64 MHz
flash: 928 KiB # The rest holds the bootloader and a storage partition.
ram: 256 KiB
templates: [zephyr, arduino]
verified: emulated; built with west, but that image was never run

memory:
  flash_wait_states: 2
  flash_row_bytes: 8
  cache_line_bytes: 8
  code_cache: 2 KiB

probe:
  usb_ids: ["2E8A:000C", "2341:005A"] # A Raspberry Pi Debug Probe, or the board's own bootloader.
  wiring: >-
    Measuring needs a probe on the SWD pads, with its UART on TX and RX. Without one, press reset
    twice, and `microtune project flash --flasher bossac` writes one image.
  pyocd: nrf52840
  setup: # The clock and the wait states are fixed.
    - {name: NVMC_ICACHECNF, address: 0x4001E540, value: 1}
  before_run: # Switching the cache off empties it.
    - {name: NVMC_ICACHECNF, address: 0x4001E540, value: 0}
    - {name: NVMC_ICACHECNF, address: 0x4001E540, value: 1}

zephyr:
  board: arduino_nano_33_ble
  hal: hal_nordic
  runners: [pyocd, bossac]

arduino:
  fqbn: "arduino:mbed_nano:nano33ble"
  usb_ids: ["2341:805A", "2341:005A"]
