"""The experiments that the paper ran."""

_FIRST_ORDER = ("msp", "msp-blocks", "msp-rec", "neural-m", "neural-transition")
_CONTRASTIVE = ("simclr", "cpc")

METHODS_BY_DATASET = {
    "mnist": (*_FIRST_ORDER, *_CONTRASTIVE),
    "mnist-bg-4": (*_FIRST_ORDER, *_CONTRASTIVE),
    "mnist-bg": _FIRST_ORDER,
    "mnist-accel": ("msp", "msp-order2", "neural-transition"),
    "3dshapes": _FIRST_ORDER,
    "smallnorb": _FIRST_ORDER,
    "shapenet": ("msp",),
}
