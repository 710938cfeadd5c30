"""A stand-in for arduino-cli. It takes only arguments that the real one documents."""

import argparse
import os
import subprocess
from pathlib import Path

here = Path(__file__).parent
parser = argparse.ArgumentParser(allow_abbrev=False)
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("core").add_argument("action", choices=["list"])
for name, flags in (("compile", ["--build-path"]), ("upload", ["--input-dir", "--port"])):
    command = commands.add_parser(name, allow_abbrev=False)
    for flag in ("--fqbn", *flags):
        command.add_argument(flag, required=True)
    command.add_argument("--verbose", action="store_true")
    command.add_argument("sketch", type=Path)
commands.choices["upload"].add_argument("--upload-property", action="append")
given = parser.parse_args()

if given.command == "core":
    print("ID          Installed Latest Name\ntest:nucleo 1.0.0     1.0.0  Test")
    raise SystemExit
sketch = given.sketch / f"{given.sketch.name}.ino"
if given.command == "compile" and given.fqbn == "test:nucleo:tiny":
    is_english = os.environ.get("ARDUINO_LOCALE", os.environ.get("LANG", "en")).startswith("en")
    raise SystemExit("Sketch too big" if is_english else "Der Sketch ist zu gross")
if given.command == "compile":
    Path(given.build_path).mkdir(exist_ok=True)
    words = ["arduino-builder", "-hardware", here / "hardware", "-tools", "/usr/bin"]
    words += ["-hardware", "/usr/share/arduino-builder", "-fqbn", given.fqbn]
    words += ["-build-path", given.build_path, "-compile", sketch]
else:
    words = [here / "openocd", f"program {Path(given.input_dir, sketch.name)}.elf"]
raise SystemExit(subprocess.run(words).returncode)
