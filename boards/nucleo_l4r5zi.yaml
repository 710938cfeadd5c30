format: 1
name: nucleo_l4r5zi
description: ST NUCLEO-L4R5ZI
cpu: cortex-m4f
clock: 120 MHz
flash: 2 MiB
ram: 640 KiB
templates: [baremetal, zephyr, arduino]
verified: emulated only

probe:
  # ST-LINK/V2-1, in each of its firmware variants. Its virtual COM port is the board's LPUART1.
  usb_ids: ["0483:374B", "0483:3752", "0483:374A"]
  openocd: [board/st_nucleo_l4.cfg]
  pyocd: stm32l4r5zitx
  setup: # 5 wait states, prefetch and both caches, then the 16 MHz oscillator.
    - {name: FLASH_ACR, address: 0x40022000, mask: 0x70F, value: 0x705}
    - {name: RCC_CR, address: 0x40021000, mask: 0x100, value: 0x100}
    - {name: RCC_CR, address: 0x40021000, mask: 0x400, until: 0x400}
    - {name: RCC_CFGR, address: 0x40021008, mask: 0x3, value: 0x1}
  before_run: # The caches can be reset only while they are off.
    - {name: FLASH_ACR, address: 0x40022000, mask: 0x1E00, value: 0}
    - {name: FLASH_ACR, address: 0x40022000, mask: 0x1E00, value: 0x1800}
    - {name: FLASH_ACR, address: 0x40022000, mask: 0x1E00, value: 0}
    - {name: FLASH_ACR, address: 0x40022000, mask: 0x1E00, value: 0x600}

serial:
  baud: 115200

chip: stm32l4r5

# From ST's HAL and Arm's manuals, and checked against published timings: see docs/emulator.md.
emulator:
  flash_row_bytes: 8
  cache_line_bytes: 32
  code_cache_lines: 32
  data_cache_lines: 8
  fetch_ahead_words: 3
  slow_ram_starts: [192 KiB, 256 KiB]

zephyr:
  board: nucleo_l4r5zi
  hal: hal_stm32
  runners: [stm32cubeprogrammer, openocd, jlink]
  # Zephyr's defaults are 80 MHz and the first 192 KiB. SRAM2's alias makes all 640 KiB contiguous.
  overlay: |
    /delete-node/ &sram1;
    /delete-node/ &sram2;
    &sram0 { reg = <0x20000000 DT_SIZE_K(640)>; };
    /* 16 MHz / 2 * 30 / 2 */
    &pll { div-m = <2>; mul-n = <30>; div-r = <2>; };
    &rcc { clock-frequency = <DT_FREQ_M(120)>; };
    &lpuart1 { fifo-enable; };

arduino:
  # Of the upload methods for an ST-LINK, only OpenOCD can be told which board to flash.
  fqbn: "STMicroelectronics:stm32:Nucleo_144:pnum=NUCLEO_L4R5ZI,upload_method=OpenOCDSTLink"
