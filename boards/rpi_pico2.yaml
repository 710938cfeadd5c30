format: 1
name: rpi_pico2
description: Raspberry Pi Pico 2, on a Cortex-M33
cpu: cortex-m33
clock: 150 MHz
flash: 4 MiB
ram: 520 KiB
templates: [zephyr, arduino]
verified: emulated; built with west and stand-ins for parts of its SDK

# A miss takes 36 clocks of the quad SPI flash, which the boot ROM runs at a third of the core's rate.
memory:
  flash_wait_states: 108
  flash_row_bytes: 8
  cache_line_bytes: 8
  code_cache: 16 KiB
  shares_cache: true

probe:
  usb_ids: ["2E8A:000C"]
  wiring: It needs a Raspberry Pi Debug Probe, with its UART on GP0 and GP1.
  pyocd: rp2350
  ram_start: 0x20000000 # pyOCD lists only 264 KiB of it.
  setup: # Quad reads (command EB) at a third of the core's rate, as the boot ROM sets them.
    - {name: QMI_M0_TIMING, address: 0x400D000C, value: 0x60007203}
    - {name: QMI_M0_RCMD, address: 0x400D0014, value: 0xEB}
    - {name: QMI_M0_RFMT, address: 0x400D0010, value: 0x000492A8}
  before_run: # One write invalidates each line.
    - {name: XIP_MAINTENANCE, address: 0x1BFFC000, bits: 8, value: 0, count: 2048, stride: 8}

zephyr:
  board: rpi_pico2/rp2350a/m33
  hal: hal_rpi_pico
  runners: [probe-rs, openocd] # OpenOCD 0.12 lacks this chip, so it has to be Raspberry Pi's own.

arduino:
  fqbn: "rp2040:rp2040:rpipico2"
  usb_ids: ["2E8A:000F"]
  wiring: >-
    A Pico has no serial port until it runs a sketch. Hold BOOTSEL while you plug it in, and upload
    any sketch once, to the port UF2_Board.
