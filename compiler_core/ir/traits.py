"""What passes, verification and the quantizer need to know of an operator, without naming it.

An operator lists its traits, and inherits those of its family:

    class Floor(Unary):  # Unary is ELEMENTWISE
        traits = Trait.DISCONTINUOUS | Trait.ROUNDS

`op.has(Trait.A | Trait.B)` asks whether it has either.
"""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0

    # Each element of the result depends only on the inputs' elements at the same index.
    ELEMENTWISE = auto()
    # A layer: each element of the result is a sum of products, as in a convolution.
    SUMS_PRODUCTS = auto()
    # It reads a window of its input. Runtimes disagree on an input that is smaller than that.
    WINDOWED = auto()

    # Each element of the result is one of the first input's, chosen by its position.
    REARRANGES = auto()
    # The result is its inputs side by side, or one of them over a part of another.
    JOINS = auto()
    # The result holds the first input's elements, and a constant around them.
    PADS = auto()
    MOVES_DATA = REARRANGES | JOINS | PADS
    # Each element of the result is the largest, or the smallest, of some of the inputs'.
    PICKS_EXTREME = auto()

    # It computes the same bits on every runtime, so a model may count on its exact result.
    EXACT = auto()
    # A rounding error in its input can flip its result.
    DISCONTINUOUS = auto()
    # It is discontinuous because it rounds a number, or a quotient, to a whole one.
    ROUNDS = auto()
    # Different inputs give the same result, which can therefore hide a wrong input.
    SATURATES = auto()
    # Kernels compute its tail to an absolute precision only: one gives 1e-21 and another 0.
    VANISHING_TAIL = auto()

    # It can make a NaN of numbers, or holds operators that can.
    PARTIAL = auto()
    # It is partial because any negative input gives NaN.
    NAN_BELOW_ZERO = auto()
    # It can be infinite where an input is 0.
    HAS_POLE = auto()
    # Inputs of a moderate size can take it past the largest float.
    OVERFLOWS = auto()
    # Its result lies within [-1, 1], whatever its input is.
    BOUNDED = auto()
    NEVER_NEGATIVE = auto()

    # TFLite has an integer kernel for it. Operators that move data or pick an extreme have one
    # without saying so, unless they are FLOAT_ONLY.
    INTEGER_KERNEL = auto()
    FLOAT_ONLY = auto()
    # Its integer kernel takes int8 only.
    NO_INT16_KERNEL = auto()
    # Each element of the result is a weighted mean of the input's, and so has the same range.
    AVERAGES = auto()
    # A constant among its first two inputs is worth storing in fewer bits.
    TAKES_WEIGHTS = auto()
    # A positive factor for each channel of its input comes out unchanged, short of a clamp's bound.
    COMMUTES_WITH_GAINS = auto()
    # It is its input times the gate relu6(x + 3) / 6.
    HARD_GATED = auto()
