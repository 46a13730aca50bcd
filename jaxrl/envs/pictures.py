"""Other libraries' drawings as arrays of pixels."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def pixels_of(figure: "Figure") -> np.ndarray:
    """A figure as `[row, column, 3]` bytes. It is closed, since suites open theirs by pyplot."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pyplot.close(figure)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
