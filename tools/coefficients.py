"""Derive the polynomials of exp, log and the normal tail.

python tools/coefficients.py > src/kernels/core/coefficients.h
"""

from collections.abc import Callable

from mpmath import mp, mpf

Function = Callable[[mpf], mpf]
GRID = 1500
TAIL_PIVOT = 5


def minimax(f: Function, weight: Function, lo: mpf, hi: mpf, terms: int) -> tuple[list[mpf], mpf]:
    """Return the polynomial that minimises max |weight * (p - f)|, and that error (Remez)."""
    grid = [lo + (hi - lo) * mp.sin(mp.pi / 2 * (i + 0.5) / GRID) ** 2 for i in range(GRID)]
    values, weights = [f(x) for x in grid], [weight(x) for x in grid]
    points = [round((i + 0.2) * (GRID - 1) / (terms + 0.5)) for i in range(terms + 1)]
    for _ in range(8):
        system = [
            [grid[i] ** k for k in range(terms)] + [(-1) ** n / weights[i]]
            for n, i in enumerate(points)
        ]
        poly = list(mp.lu_solve(system, [values[i] for i in points]))[-2::-1]
        error = [
            w * (mp.polyval(poly, x) - y) for x, y, w in zip(grid, values, weights, strict=True)
        ]
        # The next points are the peaks of the runs on which the error keeps its sign.
        points = [0]
        for i in range(1, GRID):
            if error[i] * error[points[-1]] < 0:
                points.append(i)
            elif abs(error[i]) > abs(error[points[-1]]):
                points[-1] = i
        while len(points) > terms + 1:
            points.pop(0 if abs(error[points[0]]) < abs(error[points[-1]]) else -1)
    return poly, max(map(abs, error))


def exp2(terms: int) -> tuple[list[mpf], mpf]:
    """2^r = 1 + r P(r) for |r| <= 1/2."""
    return minimax(lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, mpf(-0.5), mpf(0.5), terms)


def exp2_step(terms: int) -> tuple[list[mpf], mpf]:
    """2^r = 1 + r P(r) for |r| <= 1/16."""
    half = mpf(1) / 16
    return minimax(lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, -half, half, terms)


def log(terms: int) -> tuple[list[mpf], mpf]:
    """log((1 + s) / (1 - s)) = s (2 + z P(z)) for z = s^2 and ratios up to sqrt 2."""

    def rest(z: mpf) -> mpf:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z

    return minimax(rest, lambda z: z / 2, mpf(0), (3 - 2 * mp.sqrt(2)) ** 2, terms)


def tail(terms: int) -> tuple[list[mpf], mpf]:
    """Phi(-x) exp(x^2 / 2) = P(u) / (x + c) for x >= 0 and u = (x - c) / (x + c)."""

    def scaled(u: mpf) -> mpf:
        x = TAIL_PIVOT * (1 + u) / (1 - u)
        return mp.ncdf(-x) * mp.exp(x * x / 2) * (x + TAIL_PIVOT)

    return minimax(scaled, lambda u: 1 / scaled(u), mpf(-1), mpf(1), terms)


def emit(derive: Callable[[int], tuple[list[mpf], mpf]], terms: int) -> None:
    poly, error = derive(terms)
    print(f"// {derive.__doc__}\n// Relative error before rounding: {float(error):.1e}.")
    print(f"static const real {derive.__name__.upper()}_POLY[] = {{")
    print("".join(f"    {float(c)!r},\n" for c in poly) + "};")


if __name__ == "__main__":
    mp.dps = 60
    print("// Written by tools/coefficients.py. The highest power comes first.")
    print("// clang-format off\n#if FS_BITS == 32")
    emit(exp2, 5)
    emit(exp2_step, 3)
    print("// 2^(j / 16).\nstatic const real EXP2_TABLE[] = {")
    print("".join(f"    {float(2 ** (mpf(j) / 16))!r},\n" for j in range(16)) + "};")
    emit(log, 3)
    print("#else")
    emit(exp2, 10)
    emit(log, 7)
    emit(tail, 20)
    print(f"#define TAIL_PIVOT {TAIL_PIVOT}.0\n#endif")
