from types import SimpleNamespace
K = SimpleNamespace(on=0, every=4, arch=[128,128], march=None, wd=0.03, ruin=5, back=2, H=3, lam=1.0, smooth=0.3, mnoise=1.0, rw=0.3, cw=0.3, ew=0.3, floor=0.1, gsig=0, mnorm=False, fc=1.0,
    ema=0.02, clip=2.0, sat=0.1, dsat=4e-3, extra=4, huber=1.0, ramp=1, decay=0, vtail=1, log=0, tlam=None, grow=2.0, shrink=0, soap=True, dlam=0.7, online=0)
