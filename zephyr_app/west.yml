# Upstream Zephyr, with only the modules that microtune's built-in boards need.
manifest:
  projects:
    - name: zephyr
      url: https://github.com/zephyrproject-rtos/zephyr
      revision: v4.3.0
      clone-depth: 1
      import:
        name-allowlist: [cmsis_6, hal_nordic, hal_stm32]
