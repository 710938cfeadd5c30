format: 1
name: rpi5
description: Raspberry Pi 5, with a 64-bit OS
cpu: cortex-a76
templates: [crt]
verified: run under qemu-user
device_model: Raspberry Pi 5
