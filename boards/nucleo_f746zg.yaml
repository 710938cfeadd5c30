format: 1
name: nucleo_f746zg
description: ST NUCLEO-F746ZG
cpu: cortex-m7
clock: 216 MHz
flash: 1 MiB
ram: 256 KiB # Zephyr keeps the other 64 KiB, which are tightly coupled, apart.
templates: [zephyr]
verified: emulated; built with west, but that image was never run

memory:
  flash_wait_states: 7
  flash_row_bytes: 32
  code_cache: 4 KiB
  data_cache: 4 KiB
  data_cache_ways: 4
  miss_cycles: 7
  ram_miss_cycles: 5
  code_tcm: 16 KiB
  data_tcm: 64 KiB

probe:
  usb_ids: ["0483:374B", "0483:3752", "0483:374A"]
  pyocd: stm32f746zgtx
  setup: # 7 wait states. The caches are the core's own.
    - {name: FLASH_ACR, address: 0x40023C00, mask: 0xF, value: 7}

zephyr:
  board: nucleo_f746zg
  hal: hal_stm32
  runners: [stm32cubeprogrammer, openocd, jlink]
  config: [CONFIG_CACHE_MANAGEMENT=y]
  # Zephyr's default is 192 MHz, with no ITCM.
  overlay: |
    /* 8 MHz / 4 * 216 / 2 */
    &pll { div-m = <4>; mul-n = <216>; div-p = <2>; div-q = <9>; };
    &rcc { clock-frequency = <DT_FREQ_M(216)>; apb1-prescaler = <4>; apb2-prescaler = <2>; };
    / {
      itcm: memory@0 {
        compatible = "zephyr,memory-region", "arm,itcm";
        reg = <0 DT_SIZE_K(16)>;
        zephyr,memory-region = "ITCM";
      };
      chosen { zephyr,itcm = &itcm; };
    };
