name: sqrt_d
exponent: 0.5
