format: 1
name: host
description: This computer, as a process on pipes
cpu: host
templates: [crt]
verified: run natively
