format: 1
name: nucleo_l4r5zi
description: ST NUCLEO-L4R5ZI
cpu: cortex-m4f
clock: 120 MHz
flash: 2 MiB
ram: 640 KiB
templates: [baremetal, zephyr]
verified: emulated only

probe:
  # ST-LINK/V2-1, in each of its firmware variants. Its virtual COM port is the board's LPUART1.
  usb_ids: ["0483:374B", "0483:3752", "0483:374A"]
  openocd: [board/st_nucleo_l4.cfg]
  pyocd: stm32l4r5zitx

serial:
  baud: 115200
