"""The inspection interface of the array API standard."""

from mlx_spark import core as mx

_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64"


class ArrayNamespaceInfo:
    """What `__array_namespace_info__` returns. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional features of the standard that are present."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> mx.Device:
        """The device on which new operations run."""
        return mx.default_device()

    def devices(self) -> tuple[mx.Device, ...]:
        """The devices that can be used."""
        return tuple(mx.Device(kind) for kind in (mx.cpu, mx.gpu) if mx.is_available(kind))

    def default_dtypes(self, *, device: mx.Device | None = None) -> dict[str, mx.Dtype]:
        """The dtype that each kind of Python number becomes."""
        return {
            "real floating": mx.float32,
            "complex floating": mx.complex64,
            "integral": mx.int32,
            "indexing": mx.int32,
        }

    def dtypes(
        self, *, device: mx.Device | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, mx.Dtype]:
        """The standard's dtypes by name: all of them, or those of a `kind`."""
        named = {name: getattr(mx, name.replace("bool", "bool_")) for name in _DTYPES.split()}
        return {name: d for name, d in named.items() if kind is None or mx.isdtype(d, kind)}
