"""The cost of one hop of each streamed model, and of the audio front ends, as first guesses."""

import argparse
import tempfile
from pathlib import Path

import microtune

# Each file's hop, or None where it is run whole.
HOPS = {
    "str_ww_ref_model.tflite": 1,
    "net8.tflite": 1,
    "kws_ref_model.tflite": 2,
    "micro_speech_quantized.tflite": 80,
    "okay_nabu.tflite": None,  # It keeps its own history.
    "mel_frame.onnx": None,
    "rfft128.onnx": None,
}
SPOTTER, SPOTTER_HOP = "kws_e2e.onnx", 320


def _print_row(name: str, model: Path, device: microtune.Device, hop: int | None) -> None:
    whole = microtune.profile(model, device).cycles if hop else None
    found = microtune.profile(model, device, stream=hop)
    counts = hop, whole, found.cycles, found.flash_bytes, found.ram_bytes
    print(f"| {name} |", " | ".join(f"{n:,}" if n else "" for n in counts), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has any of the models, at any depth")
    parser.add_argument("--board", default="nucleo_l4r5zi", help="a board, a core or a profile")
    parser.add_argument("--only", nargs="+", default=[*HOPS, SPOTTER], help="the models' files")
    given = parser.parse_args()
    device, files = microtune.Device(given.board), {x.name: x for x in given.folder.rglob("*")}
    names = [name for name in given.only if name in files]
    print("| Model | Hop | A whole window, cycles | A call, cycles | Flash, bytes | RAM, bytes |")
    print("|---|" + "--:|" * 5)
    for name in filter(HOPS.__contains__, names):
        _print_row(Path(name).stem, files[name], device, HOPS[name])
    if SPOTTER in names:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "spotter.tflite")
            microtune.quantize(files[SPOTTER], files["words_calibration.flac"], model)
            _print_row(f"{Path(SPOTTER).stem}, quantised", model, device, SPOTTER_HOP)
            scored = microtune.evaluate(model, files["words_test.flac"], files["words_labels.npy"])
        print(f"\nThe quantised {SPOTTER} gets {scored.accuracy:.1%} of {scored.samples} clips.")


if __name__ == "__main__":
    main()
