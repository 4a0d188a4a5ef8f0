name: none
exponent: 0.0
