"""One convolution from NumPy arrays, on the RTL: with the compiler's tiles, then with ours."""

import numpy as np

import amaranet

random = np.random.default_rng(0)
image = random.integers(-128, 128, (28, 28, 32), np.int8)  # height, width, channels
weights = random.integers(-128, 128, (64, 3, 3, 32), np.int8)  # outputs, rows, columns, inputs

layers = amaranet.Layers(image)
layers.conv(weights, padding=1, relu=True)

for tiles in (None, {"rows": 4, "columns": 7, "output_channels": 16, "input_channels": 16}):
    result = layers.run(tiles=tiles)
    assert np.array_equal(result.output, result.reference)
    print(f"tiles {tiles}: {result.cycles:,} cycles, {result.report['utilisation']:.0%} utilisation")
