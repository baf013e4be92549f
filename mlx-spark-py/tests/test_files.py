import io
import json
import os
import struct

import gguf
import numpy as np
import pytest

import mlx_spark.core as mx

DTYPES = "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8".split()


def same(ours, expected):
    ours = np.array(ours)
    assert (ours.dtype.kind, ours.itemsize) == (expected.dtype.kind, expected.itemsize)
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_files_go_both_ways(tmp_path, dtype):
    a = (np.arange(24).reshape(2, 3, 4) % 7).astype(dtype)
    forms = [a, np.asfortranarray(a), a.astype(a.dtype.newbyteorder(">")), a[0, 0, 1], a[:0]]
    for form in forms:
        np.save(tmp_path / "theirs.npy", form)
        loaded = mx.load(tmp_path / "theirs.npy")
        same(loaded, form)
        mx.save(tmp_path / "ours", loaded)
        same(np.load(tmp_path / "ours.npy"), form)
    for theirs, ours in (np.savez, mx.savez), (np.savez_compressed, mx.savez_compressed):
        theirs(tmp_path / "theirs.npz", *forms)
        ours(tmp_path / "ours", **mx.load(tmp_path / "theirs.npz"))
        for position, form in enumerate(forms):
            same(np.load(tmp_path / "ours.npz")[f"arr_{position}"], form)


def test_safetensors_layout_and_file_objects():
    file = io.BytesIO()
    arrays = {"bytes": mx.array([1, 2, 3], mx.uint8), "turned": mx.arange(4).reshape(2, 2).T}
    mx.save_safetensors(file, arrays, {"note": "é"})
    (length,) = struct.unpack_from("<Q", file.getvalue())
    assert length % 8 == 0
    assert json.loads(file.getvalue()[8 : 8 + length]) == {
        "__metadata__": {"note": "é"},
        "turned": {"dtype": "I32", "shape": [2, 2], "data_offsets": [0, 16]},
        "bytes": {"dtype": "U8", "shape": [3], "data_offsets": [16, 19]},
    }
    assert file.getvalue()[8 + length :] == struct.pack("<4i3B", 0, 2, 1, 3, 1, 2, 3)
    file.seek(0)
    loaded, metadata = mx.load(file, "safetensors", return_metadata=True)
    assert (loaded["turned"].tolist(), metadata) == ([[0, 2], [1, 3]], {"note": "é"})


def entry(name="a", dtype="F32", shape=(2,), span=(0, 8)):
    return f'"{name}":' + json.dumps({"dtype": dtype, "shape": shape, "data_offsets": span})


@pytest.mark.parametrize(
    ("entries", "size", "cause"),
    [
        ([entry()], 7, "truncated"),
        ([entry()], 9, "1 bytes after"),
        ([entry(), entry()], 8, "a appears twice"),
        ([entry(), entry("b", span=(4, 12))], 12, "tensor b .* overlaps"),
        ([entry(span=(4, 12))], 12, "gap"),
        ([entry(span=(8, 0))], 8, "spans 8 to 0"),
        ([entry(dtype="F31")], 8, "unknown dtype"),
        ([entry(shape=(2**40, 2**40))], 8, "too large"),
        ([entry(shape=(-2,))], 8, "invalid header: a"),
    ],
)
def test_each_safetensors_fault_is_named(entries, size, cause):
    header = ("{" + ",".join(entries) + "}").encode()
    with pytest.raises(ValueError, match=cause):
        mx.load(io.BytesIO(struct.pack("<Q", len(header)) + header + bytes(size)), "safetensors")


@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors", "gguf"])
def test_damaged_files_load_or_raise(kind):
    file, x = io.BytesIO(), mx.arange(8.0).reshape(2, 4)
    {
        "npy": lambda: mx.save(file, x),
        "npz": lambda: mx.savez_compressed(file, x=x),
        "safetensors": lambda: mx.save_safetensors(file, {"x": x}),
        "gguf": lambda: mx.save_gguf(file, {"x": x}, {"words": ["a"], "sizes": mx.array([1])}),
    }[kind]()
    good = file.getvalue()
    for at in range(len(good)):
        with pytest.raises(mx.FormatError):
            mx.eval(mx.load(io.BytesIO(good[:at]), kind))
        try:
            mx.eval(mx.load(io.BytesIO(good[:at] + b"\xff" + good[at + 1 :]), kind))
        except ValueError:
            pass


def test_a_file_rewritten_under_a_lazy_array_is_noticed(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.ones(4))
    os.utime(path, (0, 0))
    lazy = mx.load(path)
    np.save(path, np.zeros(4))
    with pytest.raises(ValueError, match="changed after it was opened"):
        mx.eval(lazy)


@pytest.mark.parametrize("name", "Q4_0 Q4_1 Q8_0 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K".split())
def test_gguf_blocks_decode_as_the_gguf_package_does(tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(0).integers(0, 256, (3, 2, size), np.uint8)
    # Random bytes would make some float16 scales infinite.
    for at in {"Q2_K": (81, 83), "Q3_K": (109,), "Q6_K": (209,)}.get(name, (1, 3)):
        blocks[..., at] = 0x21
    blocks = blocks.reshape(3, -1)
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "test")
    writer.add_tensor("x.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    arrays = mx.load(tmp_path / "a.gguf")
    values = arrays["x.weight"]
    if "x.scales" in arrays:
        scales, biases = (arrays[f"x.{part}"].astype(mx.float32) for part in ("scales", "biases"))
        values = mx.dequantize(values, scales, biases, 32, int(name[1]))
    np.testing.assert_allclose(values, gguf.dequantize(blocks, kind), rtol=1e-3, atol=1e-6)


def test_the_gguf_package_reads_ours(tmp_path):
    arrays = {"a": mx.arange(6.0).reshape(2, 3), "b": mx.array([-1, 2], mx.int8)}
    metadata = {"general.alignment": mx.array(64, mx.uint32), "words": ["é", "b"], "name": "x"}
    mx.save_gguf(tmp_path / "a", arrays, metadata)
    reader = gguf.GGUFReader(tmp_path / "a.gguf")
    tensors = {tensor.name: tensor.data.tolist() for tensor in reader.tensors}
    assert tensors == {name: array.tolist() for name, array in arrays.items()}
    assert [reader.fields[key].contents() for key in metadata] == [64, ["é", "b"], "x"]
