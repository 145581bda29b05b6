"""The convective indices beside MetPy, called column by column: python -m benchmarks.indices"""

import time
from statistics import median

import numpy as np
from metpy import calc
from metpy.units import units

from hpcml.physics import convection

LEVELS = np.array([1000, 925, 850, 700, 600, 500, 400, 300, 250, 200.0])
COLUMNS, COLUMNS_FOR_METPY, ROUNDS = 100_000, 50, 5


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main():
    random, heights = np.random.default_rng(0), 8 * np.log(1000 / LEVELS)[:, None]
    t = np.maximum(random.uniform(290, 305, COLUMNS) - 6.5 * heights, 215)
    q = convection.specific_humidity(LEVELS[:, None], t, random.uniform(0.5, 0.9, COLUMNS) * np.exp(-heights / 9))
    u, v = random.normal(0, 10, (2, *t.shape))
    p, celsius = LEVELS * units.hPa, (t.T - convection.FREEZING) * units.degC
    dew, wind = calc.dewpoint_from_specific_humidity(p, q.T * units("kg/kg")), np.array([u.T, v.T]) * units("m/s")
    pairs = {
        "shear": (
            lambda: convection.bulk_shear(u[0], v[0], u[5], v[5]),
            lambda n: calc.bulk_shear(p, *wind[:, n], depth=500 * units.hPa),
        ),
        "k_index": (
            lambda: convection.k_index(t[2], t[3], t[5], q[2], q[3]),
            lambda n: calc.k_index(p, celsius[n], dew[n]),
        ),
        "total_totals": (
            lambda: convection.total_totals(t[2], t[5], q[2]),
            lambda n: calc.total_totals_index(p, celsius[n], dew[n]),
        ),
        "theta_e": (
            lambda: convection.theta_e(850, t[2], q[2]),
            lambda n: calc.equivalent_potential_temperature(p[2], celsius[n, 2], dew[n, 2]),
        ),
        "cape": (lambda: convection.cape(LEVELS, t, q), lambda n: calc.surface_based_cape_cin(p, celsius[n], dew[n])),
    }
    print("| index | hpcml, µs a column | MetPy | ratio |\n|---|---|---|---|")
    for name, (ours, theirs) in pairs.items():
        rounds = [
            (seconds(ours), seconds(lambda index=theirs: [index(n) for n in range(COLUMNS_FOR_METPY)]))
            for _ in range(ROUNDS)
        ]
        hpcml_time, metpy_time = (
            1e6 * median(times) / n
            for times, n in zip(zip(*rounds, strict=True), (COLUMNS, COLUMNS_FOR_METPY), strict=True)
        )
        print(f"| `{name}` | {hpcml_time:.2g} | {metpy_time:,.0f} | {float(f'{metpy_time / hpcml_time:.2g}'):,.0f}x |")


if __name__ == "__main__":
    main()
