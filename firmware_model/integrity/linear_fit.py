"""Least squares for a position shift `s`, from sums of products over some anchors.

An anchor's residual is `e + u.s - w q`, where `q` is proportional to `s.s`. For a fixed `q` the
problem is linear, so the best shift and its cost are polynomials in `q`.
"""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.lang import Size, Vec, hypot, sqrt

# Indices of the products of u = (X, Y, Z), W and E. A 2-D fit uses only the first ten.
XX, XY, YY, XW, YW, XE, YE, WW, WE, EE, ZZ, ZX, ZY, ZW, ZE = range(15)
PLANAR_PRODUCT_COUNT = ZZ
PRODUCT_COUNT = ZE + 1
# Below these, the position's sigma is some 30 times the ranges', and q16 loses its precision.
MIN_DETERMINANT = 0.002
MIN_VERTICAL_PIVOT = 0.001

type Vector = Annotated[Vec, Size(3)]
type Products = Annotated[Vec, Size(PRODUCT_COUNT)]


def create_vector() -> Vec:
    return [0.0] * 3


def create_products() -> Vec:
    return [0.0] * PRODUCT_COUNT


def compute_products(products: Products, u: Vector, w: float, e: float, is_3d: bool) -> None:
    x, y = u[0], u[1]
    products[XX], products[XY], products[YY] = x * x, x * y, y * y
    products[XW], products[YW], products[XE], products[YE] = x * w, y * w, x * e, y * e
    products[WW], products[WE], products[EE] = w * w, w * e, e * e
    if is_3d:
        z = u[2]
        products[ZZ], products[ZX], products[ZY] = z * z, z * x, z * y
        products[ZW], products[ZE] = z * w, z * e


@dataclass
class LinearFit:
    """The best shift is `shift_m + q slope`, and it costs `cost - 2 q coupling + q^2 curvature`."""

    is_3d: bool
    shift_m: Vector = field(default_factory=create_vector)
    slope: Vector = field(default_factory=create_vector)
    cost_m2: float = 0.0
    coupling_m: float = 0.0
    curvature: float = 0.0
    # The position's largest sigma over the ranges': horizontally, and at most in any direction.
    horizontal_dilution: float = 0.0
    dilution: float = 0.0
    # The horizontal normal matrix.
    information_xx: float = 0.0
    information_xy: float = 0.0
    information_yy: float = 0.0
    determinant: float = 0.0

    def solve_sums(self, sums: Products) -> bool:
        """Return False if the anchors' geometry does not determine the shift."""
        xx, xy, yy = sums[XX], sums[XY], sums[YY]
        xw, yw, xe, ye = sums[XW], sums[YW], sums[XE], sums[YE]
        ww, we, ee = sums[WW], sums[WE], sums[EE]
        x_gain, y_gain, w_gain, e_gain = 0.0, 0.0, 0.0, 0.0
        if self.is_3d:  # eliminating z leaves the marginal horizontal problem
            if sums[ZZ] < MIN_VERTICAL_PIVOT:
                return False
            x_gain, y_gain = sums[ZX] / sums[ZZ], sums[ZY] / sums[ZZ]
            w_gain, e_gain = sums[ZW] / sums[ZZ], sums[ZE] / sums[ZZ]
            xx, xy, yy = xx - x_gain * sums[ZX], xy - x_gain * sums[ZY], yy - y_gain * sums[ZY]
            xw, yw = xw - x_gain * sums[ZW], yw - y_gain * sums[ZW]
            xe, ye = xe - x_gain * sums[ZE], ye - y_gain * sums[ZE]
            ww, we, ee = ww - w_gain * sums[ZW], we - w_gain * sums[ZE], ee - e_gain * sums[ZE]
        determinant = xx * yy - xy * xy
        if determinant < MIN_DETERMINANT:
            return False
        self.information_xx, self.information_xy, self.information_yy = xx, xy, yy
        self.determinant = determinant
        shift_m, slope = self.shift_m, self.slope
        shift_m[0] = (xy * ye - yy * xe) / determinant
        shift_m[1] = (xy * xe - xx * ye) / determinant
        slope[0] = (yy * xw - xy * yw) / determinant
        slope[1] = (xx * yw - xy * xw) / determinant
        self.cost_m2 = ee + xe * shift_m[0] + ye * shift_m[1]
        self.coupling_m = we + xw * shift_m[0] + yw * shift_m[1]
        self.curvature = ww - xw * slope[0] - yw * slope[1]
        largest_eigenvalue = 0.5 * (xx + yy) + hypot(0.5 * (xx - yy), xy)
        self.horizontal_dilution = sqrt(largest_eigenvalue / determinant)
        self.dilution = self.horizontal_dilution
        if self.is_3d:
            shift_m[2] = -e_gain - x_gain * shift_m[0] - y_gain * shift_m[1]
            slope[2] = w_gain - x_gain * slope[0] - y_gain * slope[1]
            coupled = self.horizontal_dilution * hypot(1.0, x_gain, y_gain)
            self.dilution = hypot(coupled, 1.0 / sqrt(sums[ZZ]))
        return True
