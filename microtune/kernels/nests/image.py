"""A convolution's input and output as images, which a kernel may see transposed."""

from dataclasses import dataclass

from microtune.kernels.schedule import Bands
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.model.window import Axis


@dataclass(frozen=True)
class Image:
    """Kernels run along `columns`. Steps are in elements, for a row and then for a column."""

    batch: int
    rows: Axis
    columns: Axis
    input_steps: tuple[int, int]
    output_steps: tuple[int, int]
    is_transposed: bool = False
    bands: Bands | None = None

    @classmethod
    def of(cls, conv: Convolution, transposed: bool = False, bands: Bands | None = None) -> "Image":
        batch, rows, columns = conv.batch, conv.rows, conv.columns
        if not bands and all(
            axis.taps == 1 and axis.stride == 1 and not axis.is_padded for axis in (rows, columns)
        ):
            pixels = batch * rows.output * columns.output  # Then they are all one row.
            batch, rows, columns = 1, Axis(), Axis(pixels, pixels)
        image = cls.between(conv.node, batch, rows, columns, bands)
        if transposed:
            steps = image.input_steps[::-1], image.output_steps[::-1]
            return cls(batch, columns, rows, *steps, True, bands)
        return image

    @classmethod
    def between(
        cls, node: Node, batch: int, rows: Axis, columns: Axis, bands: Bands | None = None
    ) -> "Image":
        """The node's first input and its output, as they lie."""
        depth = node.inputs[0].size // (batch * rows.input * columns.input)
        channels = node.output.size // (batch * rows.output * columns.output)
        steps = (columns.input * depth, depth), (columns.output * channels, channels)
        return cls(batch, rows, columns, *steps, bands=bands)

    @property
    def rows_per_call(self) -> int:
        """Of outputs, at the most."""
        return self.bands.most if self.bands and not self.is_transposed else self.rows.output

    @property
    def columns_per_call(self) -> int:
        return self.bands.most if self.bands and self.is_transposed else self.columns.output

    @property
    def has_bands_of_columns(self) -> bool:
        """A chain's rows, seen transposed. That is how it gets tiles along a 1-D signal."""
        return bool(self.bands) and self.is_transposed

    @property
    def calls(self) -> int:
        across = -(-self.columns.output // self.columns_per_call)
        return across * -(-self.rows.output // self.rows_per_call)

    @property
    def input_size(self) -> int:
        """Of one image of the batch."""
        return self.rows.input * self.columns.input * min(self.input_steps)

    @property
    def output_size(self) -> int:
        return self.rows.output * self.columns.output * min(self.output_steps)


def orientations(conv: Convolution, bands: Bands | None = None) -> list[bool]:
    """The values of `transposed` that are worth trying: rows of one pixel make poor tiles."""
    if bands:
        return [False]
    image = Image.of(conv)
    if image.rows.output == 1:
        return [image.columns.input == 1 and image.rows.input > 1]
    return [True] if image.columns.output == 1 else [False, True]


def piece_sizes(total: int, multiple: int, targets: tuple[int, ...]) -> list[int]:
    """Sizes near each target that split `total` with little overlap, and `total` itself.

    The last piece is moved back to end at `total`, so the overlap is done twice.
    """

    def best_near(target: int) -> int:
        sizes = range(
            -(-target // 2 // multiple) * multiple or multiple, target + multiple, multiple
        )
        return min(sizes, key=lambda size: (-(-total // size) * size, -size))

    return sorted({size for size in map(best_near, targets) if size < total} | {total})
