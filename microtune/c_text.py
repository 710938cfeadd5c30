"""Values as C source, and the templates that they go into."""

import functools
import re
import unicodedata
from typing import Any

import jinja2
import numpy as np

from microtune.errors import InputError
from microtune.files import digest

_BYTE_ESCAPES = np.array([f"\\{byte:o}" for byte in range(256)], object)
_LONGEST_NAME, _DIGEST_LENGTH = 64, 8
_LONGEST_STRING = 1000  # Characters of up to 4 bytes. C99 promises 4,095 bytes.
# The runtime's symbols start with mt_, and NAME.h must not hide a header of the C library.
_HEADERS = """
    alloca assert complex ctype endian errno features fenv float inttypes limits locale main malloc
    math memory newlib setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings time
    unistd wchar
""".split()
_RESERVED = re.compile(rf"mt(_|$)|({'|'.join(_HEADERS)})$", re.I)


def c_type(dtype: str) -> str:
    return {"float32": "float", "bool": "int8_t"}.get(dtype, f"{dtype}_t")


def identifier(text: str) -> str:
    """The text as a name that a library can have. If it has letters that C lacks, it ends in a
    digest."""
    text = unicodedata.normalize("NFC", text)  # macOS spells accents in file names another way.
    name = re.sub(r"[^A-Za-z0-9_]", "_", text)
    if text and not (text.isascii() and name.strip("_")):
        words = list(filter(None, name.split("_"))) or ["model"]
        name = "_".join([*words, digest(ascii(text))[:_DIGEST_LENGTH]])
    if not name[:1].isalpha() or _RESERVED.match(name):
        name = f"model_{name}".rstrip("_")
    return shortened(name, _LONGEST_NAME)


def shortened(name: str, length: int) -> str:
    """Names that differ only beyond that length stay different."""
    if len(name) <= length:
        return name
    return f"{name[: length - _DIGEST_LENGTH - 1]}_{digest(name)[:_DIGEST_LENGTH]}"


def check_identifier(name: str) -> str:
    if identifier(name) != name:
        raise InputError(
            f"{name!r} cannot name a C library.",
            f"Use letters, digits and underscores, such as {identifier(name)}.",
        )
    return name


def comment(text: str) -> str:
    """Text that can neither end a comment nor form a trigraph or a line splice."""
    return re.sub(r"[^A-Za-z0-9 _.,:;/()\[\]+=-]", "_", text[:80])


def string_literal(text: str) -> str:
    """A C string of the text in UTF-8, cut to a length that every compiler takes."""
    data = text[:_LONGEST_STRING].encode("utf-8", "replace")
    escaped = re.sub(
        rb"[^A-Za-z0-9 _.,:;/()\[\]+=-]|(?<=/)/", lambda found: b"\\%03o" % found[0][0], data
    )
    return f'"{escaped.decode()}"'


def integer_range(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def literal(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return "INT64_MIN" if value == -(2**63) else str(int(value))
    if np.isnan(value):
        return '__builtin_nanf("")'
    return (
        f"{np.float32(value)!s}f"
        if np.isfinite(value)
        else f"{'-' * int(value < 0)}__builtin_inff()"
    )


def initializer(values: np.ndarray) -> str:
    flat = values.reshape(-1)
    is_plain = values.dtype.kind in "iu" and values.itemsize < 8
    words = list(map(str, flat.tolist()) if is_plain else map(literal, flat)) or ["0"]
    width = {1: 16, 2: 12}.get(values.itemsize, 6)
    lines = (", ".join(words[start : start + width]) for start in range(0, len(words), width))
    return "{\n    " + ",\n    ".join(lines) + ",\n}"


def byte_string(values: np.ndarray) -> str:
    """The array's bytes as a string literal, which compiles many times faster than a list."""
    return '"' + "".join(_BYTE_ESCAPES[np.frombuffer(values.tobytes(), np.uint8)]) + '"'


def render(package: str, template: str, /, **values: Any) -> str:
    """Fill in a C, CMake or Markdown template from a package's `templates` folder."""
    return _environment(package).get_template(f"{template}.j2").render(values)


@functools.cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        c_type=c_type,
        comment=comment,
        shortened=shortened,
        string_literal=string_literal,
        integer_range=integer_range,
        literal=literal,
        initializer=initializer,
        byte_string=byte_string,
    )
    return environment


def optimised_for_speed(name: str, text: str) -> str:
    """A source file for Arduino, whose cores compile with -Os, and take no flags from a library."""
    if not name.endswith(".c"):
        return text
    return (
        "/* Arduino compiles for size, and the kernels were chosen at -O2. */\n"
        "#if defined(__OPTIMIZE_SIZE__) && !defined(__clang__)\n"
        '#pragma GCC optimize("O2")\n'
        f"#endif\n{text}"
    )
