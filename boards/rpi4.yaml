format: 1
name: rpi4
aliases: [rpi]
description: Raspberry Pi 4, with a 64-bit OS
cpu: cortex-a72
templates: [crt]
verified: run under qemu-user
device_model: Raspberry Pi 4
