"""The proximal loop: FISTA (Beck & Teboulle 2009) with restarts (O'Donoghue & Candès 2015)."""

import math

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.solving.proximal.newton_cg import newton_step
from cvxnorms.solving.proximal.regularisers import OnPieces, Regulariser
from cvxnorms.solving.proximal.smooth import Smooth
from cvxnorms.tolerances import NOISE

# The step tries to grow by the first factor, and falls to the second times what is safe.
GROWTH, CAUTION = 1.03, 0.8
# Gradient steps find the blocks in use. Where Newton's method applies, it follows each few.
STEPS_BEFORE_NEWTON, STEPS_BETWEEN_CHECKS = 3, 10
# It crawls if the error has not halved in this many products with the data, nor in the later half.
PATIENCE = 1000
# An error at the level of noise is unlikely to fall further.
PATIENCE_AT_NOISE = 20
# The gradient counts as at least these shares of the loss's residual, and of the point itself.
LEAST_OF_RESIDUAL, LEAST_OF_POINT = 1e-3, 1e-6


class Descent:
    """`w` is always the result of a prox. `error` is its gradient mapping, over the gradient."""

    def __init__(self, smooth: Smooth, regulariser: Regulariser, w: Array, step: float) -> None:
        self.smooth, self.regulariser, self.step = smooth, regulariser, step
        self.error, self.products = math.inf, 0
        self._start_from(w)

    def run(self, tol: float, most_products: int, budget: Budget) -> bool:
        """Go on until `error` is within `tol`. False if that crawls, overflows or is late."""
        regulariser = self.regulariser
        newton = isinstance(regulariser, OnPieces)
        record, when, products = math.inf, self.products, 0
        count = STEPS_BEFORE_NEWTON if newton else STEPS_BETWEEN_CHECKS
        while True:
            self._gradient_steps(count, tol, budget)
            if self.error <= tol:
                return True
            if self.error < record / 2:
                record, when = self.error, self.products
            elif products:
                # Newton's step was of little use, so as much work goes to gradient steps.
                self._gradient_steps(products, tol, budget)
            patience = max(PATIENCE, when) if record > 10 * NOISE else PATIENCE_AT_NOISE
            crawls = self.products > min(when + patience, most_products)
            if crawls or math.isnan(self.error) or budget.is_late():
                return False
            if isinstance(regulariser, OnPieces):
                w, products = newton_step(
                    self.smooth, regulariser, self.w, self.eta, self.error, tol
                )
                self.products += products
                if w is not None:
                    self._start_from(w)

    def _start_from(self, w: Array) -> None:
        self.w, self.eta = w, self.smooth.apply(w) + self.smooth.offset
        self._ahead, self._eta_ahead, self._momentum = w, self.eta, 1.0

    def _gradient_steps(self, count: int, tol: float, budget: Budget) -> None:
        smooth, size = self.smooth, self.smooth.size
        for number in range(count):
            theta = smooth.loss.gradient(self._eta_ahead)
            gradient = smooth.adjoint(theta) + smooth.slope
            if not math.isfinite(largest := inf_norm(gradient)):
                self.error = math.nan
                return
            if not number:
                residual = math.sqrt(theta @ (theta / smooth.basis.metric))
                least = max(LEAST_OF_RESIDUAL * residual, LEAST_OF_POINT * inf_norm(self.w))
            while True:
                w = self._ahead - self.step * gradient
                w[:size] = self.regulariser.prox(w[:size], self.step)
                move, eta = w - self._ahead, smooth.apply(w) + smooth.offset
                self.products += 1
                # The curvature along the move, from gradients: values would cancel too soon.
                bend = (smooth.loss.gradient(eta) - theta) @ (eta - self._eta_ahead)
                square = move @ move
                if self.step * bend <= square * (1 + NOISE) or square <= NOISE**2 * (w @ w):
                    break
                self.step = (
                    max(CAUTION * square / bend, self.step / 10) if bend > 0 else self.step / 10
                )
                if not self.step:
                    self.error = math.nan
                    return
            self.error = inf_norm(move) / self.step / (max(largest, least) or 1)
            self._extrapolate(w, eta, restart=float(move @ (w - self.w)) < 0)
            if self.error <= tol or budget.overtime:
                return
            self.step *= GROWTH if self.step * bend < CAUTION * square else 1

    def _extrapolate(self, w: Array, eta: Array, restart: bool) -> None:
        last = 1.0 if restart else self._momentum
        self._momentum = (1 + math.sqrt(1 + 4 * last**2)) / 2
        share = (last - 1) / self._momentum
        self._ahead, self._eta_ahead = w + share * (w - self.w), eta + share * (eta - self.eta)
        self.w, self.eta = w, eta
