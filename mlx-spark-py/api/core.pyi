from typing import ClassVar, Generic, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
scalar: TypeAlias = bool | int | float | complex
StreamOrDevice: TypeAlias = Stream | ThreadLocalStream | Device | DeviceType | None

__version__: str
__array_api_version__: str
e: float
euler_gamma: float
inf: float
nan: float
newaxis: None
pi: float

class ArgumentError(TypeError, ValueError): ...
class DeviceError(RuntimeError, ValueError): ...
class FileError(OSError, RuntimeError): ...
class FormatError(ValueError, RuntimeError): ...
class OutOfMemoryError(MemoryError, RuntimeError): ...
class RangeError(IndexError, ValueError): ...
class UnsupportedError(NotImplementedError, ValueError): ...

class Dtype:
    @property
    def size(self) -> int: ...

bool_: Dtype
uint8: Dtype
uint16: Dtype
uint32: Dtype
uint64: Dtype
int8: Dtype
int16: Dtype
int32: Dtype
int64: Dtype
float16: Dtype
bfloat16: Dtype
float32: Dtype
float64: Dtype
complex64: Dtype

class DtypeCategory:
    name: str

complexfloating: DtypeCategory
floating: DtypeCategory
inexact: DtypeCategory
signedinteger: DtypeCategory
unsignedinteger: DtypeCategory
integer: DtypeCategory
number: DtypeCategory
generic: DtypeCategory

class finfo:
    def __init__(self, arg: Dtype | array, /) -> None: ...
    bits: int
    min: float
    max: float
    eps: float
    smallest_normal: float
    dtype: Dtype

class iinfo:
    def __init__(self, arg: Dtype | array, /) -> None: ...
    bits: int
    min: int
    max: int
    dtype: Dtype

class DeviceType:
    cpu: ClassVar[DeviceType]
    gpu: ClassVar[DeviceType]
    name: str
    value: int

cpu: DeviceType
gpu: DeviceType

class Device:
    def __init__(self, type: DeviceType, index: int = 0) -> None: ...
    @property
    def type(self) -> DeviceType: ...

class Stream:
    @property
    def device(self) -> Device: ...
    def counters(self) -> dict[str, int]: ...

class ThreadLocalStream:
    @property
    def device(self) -> Device: ...

class StreamContext:
    def __init__(self, s: Stream | ThreadLocalStream | Device | DeviceType) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *args: object) -> None: ...

class PrintOptions:
    def __init__(self, precision: int = -1) -> None: ...
    precision: int

class _PrintOptionsContext:
    def __enter__(self) -> _PrintOptionsContext: ...
    def __exit__(self, *args: object) -> None: ...

class TransformedFunction(Generic[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def plan(self, *args: P.args, **kwargs: P.kwargs) -> str: ...
    def statistics(self) -> dict[str, int]: ...

class custom_function:
    def __init__(self, f: Callable[..., Any]) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def vjp(self, f: Callable[P, R]) -> Callable[P, R]: ...
    def jvp(self, f: Callable[P, R]) -> Callable[P, R]: ...
    def vmap(self, f: Callable[P, R]) -> Callable[P, R]: ...

class FunctionExporter:
    def __call__(self, *args: Any, **kwargs: Any) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> FunctionExporter: ...
    def __exit__(
        self, exc_type: object = None, exc_value: object = None, traceback: object = None
    ) -> None: ...

class ArrayLike:
    def __init__(self, arg: object, /) -> None: ...

class ArrayIterator:
    def __iter__(self) -> ArrayIterator: ...
    def __next__(self) -> array: ...

class ArrayAt:
    """The elements of an array that `a.at[indices]` selects for an update."""
    # generated methods of ArrayAt

class array:
    """An n-dimensional array, computed when its value is needed."""

    def __init__(self, val: Any, dtype: Dtype | None = None) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __hash__(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Dtype: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def real(self) -> array: ...
    @property
    def imag(self) -> array: ...
    @property
    def T(self) -> array: ...
    @property
    def mT(self) -> array: ...
    @property
    def at(self) -> ArrayAt: ...
    # generated methods of array
