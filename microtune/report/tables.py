"""The look of a table in the terminal."""

from rich import box
from rich.table import Table

# Plain hyphens, which every console's encoding has.
_RULED = box.Box("    \n    \n -- \n    \n -- \n -- \n    \n    \n", ascii=True)


def table(*headings: str, text_columns: int = 1) -> Table:
    """The first columns hold text, and the rest numbers."""
    result = Table(box=_RULED, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for number, heading in enumerate(headings):
        is_text = number < text_columns
        result.add_column(
            heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text
        )
    return result
