format: 1
name: rpi_pico
description: Raspberry Pi Pico
cpu: cortex-m0plus
clock: 125 MHz
flash: 2 MiB
ram: 264 KiB
templates: [zephyr, arduino]
verified: emulated; built with west and stand-ins for parts of its SDK

# A miss takes 28 clocks of the quad SPI flash, which runs at a quarter of the core's rate.
memory:
  flash_wait_states: 112
  flash_row_bytes: 8
  cache_line_bytes: 8
  code_cache: 16 KiB
  shares_cache: true

probe:
  usb_ids: ["2E8A:000C"]
  wiring: It needs a Raspberry Pi Debug Probe, with its UART on GP0 and GP1.
  pyocd: rp2040
  # What the SDK's boot2_w25q080.S does: one quad read (command EB) that leaves the flash in
  # continuous mode, and then reads with no command. The divider is Zephyr's. The Pico SDK's is 2.
  setup:
    - {name: SSI_SSIENR, address: 0x18000008, value: 0}
    - {name: SSI_BAUDR, address: 0x18000014, value: 4}
    - {name: SSI_RX_SAMPLE_DLY, address: 0x180000F0, value: 1}
    - {name: SSI_CTRLR0, address: 0x18000000, value: 0x005F0300}
    - {name: SSI_CTRLR1, address: 0x18000004, value: 0}
    - {name: SSI_SPI_CTRLR0, address: 0x180000F4, value: 0x00002221}
    - {name: SSI_SSIENR, address: 0x18000008, value: 1}
    - {name: SSI_DR0, address: 0x18000060, value: 0xEB}
    - {name: SSI_DR0, address: 0x18000060, value: 0xA0}
    - {name: SSI_SR, address: 0x18000028, mask: 0x1, until: 0}
    - {name: SSI_SSIENR, address: 0x18000008, value: 0}
    - {name: SSI_SPI_CTRLR0, address: 0x180000F4, value: 0xA0002022}
    - {name: SSI_SSIENR, address: 0x18000008, value: 1}
  before_run:
    - {name: XIP_FLUSH, address: 0x14000004, value: 1}
    - {name: XIP_STAT, address: 0x14000008, mask: 0x1, until: 0x1}

zephyr:
  board: rpi_pico
  hal: hal_rpi_pico
  needs_sdk: true # For picolibc.
  runners: [openocd, pyocd]

arduino:
  fqbn: "rp2040:rp2040:rpipico:freq=125"
  usb_ids: ["2E8A:000A"]
  wiring: >-
    A Pico has no serial port until it runs a sketch. Hold BOOTSEL while you plug it in, and upload
    any sketch once, to the port UF2_Board.
