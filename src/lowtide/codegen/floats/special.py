"""The special functions that the C library lacks, in f64."""

import math

from lowtide.rewrite.terms import Term

ROOT_PI = math.sqrt(math.pi)


def _series(x: Term, coefficients: list[float]) -> Term:
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _turns(x: Term) -> tuple[Term, Term]:
    """Splits x into the nearest whole number n and a rest, and returns the rest and whether n is odd."""
    n = x.apply("math.roundeven")
    return x - n, (n * 0.5).apply("math.floor").compare("one", n * 0.5)


def sinpi(x: Term) -> Term:
    rest, is_odd = _turns(x)
    sine = (rest * math.pi).apply("math.sin")
    return rest.equals(0.0).choose(x * 0.0, is_odd.choose(-sine, sine))


def cospi(x: Term) -> Term:
    rest, is_odd = _turns(x)
    cosine = ((0.5 - abs(rest)) * math.pi).apply("math.sin")
    return is_odd.choose(0.0 - cosine, cosine)


def erfcx(x: Term) -> Term:
    square = Term(x.b, x.b.apply("arith.mulf", x.value, x.value, fastmath=("none",)))
    near = square.apply("math.exp") * x.apply("math.erfc") * (1.0 + x.apply("math.fma", x, -square))
    far = _series(-0.5 / square, [float(math.prod(range(1, 2 * k, 2))) for k in range(9)]) / ROOT_PI / x
    return (x > 26.0).choose(far, (x < -27.0).choose(math.inf, near))


def _inverse(y: Term, tail: Term) -> Term:
    """Returns the x with erf(x) = y, for y >= 0.

    `tail` is 1 - y, and is the more accurate of the two where it is small.
    """
    log_tail = tail.apply("math.log")
    spread = log_tail + y.apply("math.log1p")  # Winitzki's approximation, good to three digits.
    middle = spread * 0.5 + 2 / (math.pi * 0.147)
    far = ((middle * middle - spread / 0.147).apply("math.sqrt") - middle).apply("math.sqrt")
    near = y * (ROOT_PI / 2)
    for _ in range(4):  # Newton's method: on erf near 0, and on log(erfc) further out.
        near = near - (near.apply("math.erf") - y) * (near * near).apply("math.exp") * (ROOT_PI / 2)
        scaled = erfcx(far)
        far = far + (scaled.apply("math.log") - far * far - log_tail) * scaled * (ROOT_PI / 2)
    return tail.equals(0.0).choose(math.inf, (y < 0.5).choose(near, far))


def erfinv(y: Term) -> Term:
    return _inverse(abs(y), 1.0 - abs(y)).apply("math.copysign", y)


def erfcinv(q: Term) -> Term:
    return _inverse(abs(1.0 - q), (q > 1.0).choose(2.0 - q, q)).apply("math.copysign", 1.0 - q)


def normcdf(x: Term) -> Term:
    """Returns the normal distribution function. erfc is so steep that the rounding of x / sqrt(2) must be corrected."""
    high, low = math.sqrt(0.5), -4.833646656726457e-17
    z = Term(x.b, x.b.apply("arith.mulf", x.value, -high, fastmath=("none",)))
    lost = x.apply("math.fma", -high, -z) - x * low
    return 0.5 * z.apply("math.erfc") * ((z > 1.0) & (z < 30.0)).choose(1.0 - (2.0 * z + 1.0 / z) * lost, 1.0)


def bessel_i(order: int, x: Term) -> Term:
    """Returns the modified Bessel function, by its power series up to 20 and its asymptotic series beyond."""
    size = abs(x)
    near = _series(x * x * 0.25, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)])
    terms = [math.prod(((2 * j - 1) ** 2 - 4 * order) / (8 * j) for j in range(1, k + 1)) for k in range(24)]
    half = (size * 0.5).apply("math.exp")
    far = half * _series(1.0 / size, terms) / (size * (2 * math.pi)).apply("math.sqrt") * half
    result = (size > 20.0).choose((size > 800.0).choose(math.inf, far), near * size * 0.5 if order else near)
    return result.apply("math.copysign", x) if order else result
