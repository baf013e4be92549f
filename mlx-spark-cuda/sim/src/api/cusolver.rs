//! The stand-in for cuSOLVER's 64-bit dense routines, written from its documentation.
//!
//! Each routine takes the same arguments as its size query, and then its workspaces.

use num_complex::Complex64;

use super::{Code, Out, Statuses, put};
use crate::device::Device;
use crate::fault::{Result, ensure};
use crate::float::Format;
use crate::memory::Memory;
use crate::streams::DEFAULT;
use crate::vendor::linalg::{self, Matrix};
use crate::vendor::{Element, Layout};

const CUSOLVER: Statuses =
    Statuses { no_context: 1, invalid_handle: 1, invalid_value: 3, not_supported: 9, failed: 6 };
const DEVICE_BYTES: usize = 768;
const HOST_BYTES: usize = 48;

/// A handle, which holds its stream.
struct Solver(usize);

struct Params;

/// A checked call, which computes on memory and gives the routine's `info`.
type Routine = Box<dyn Fn(&mut Memory) -> Result<usize> + Send + Sync>;

/// A matrix or a vector on the device.
#[derive(Clone, Copy)]
struct Operand(u64, Layout);

impl Operand {
    fn new(
        element: Element,
        address: u64,
        [rows, columns]: [i64; 2],
        leading: i64,
    ) -> Result<Self> {
        ensure!(
            rows > 0 && columns > 0,
            NotSupported,
            "the simulator does not accept a matrix of {rows} x {columns}"
        );
        ensure!(
            leading >= rows,
            InvalidValue,
            "the leading dimension {leading} is less than the {rows} rows"
        );
        ensure!(
            address.is_multiple_of(element.bytes() as u64),
            InvalidValue,
            "{address:#x} is not aligned for its type"
        );
        let [rows, columns, leading] = [rows, columns, leading].map(|size| size as usize);
        Ok(Self(address, Layout { element, rows, columns, leading, batch: 1, batch_stride: 0 }))
    }

    fn vector(element: Element, address: u64, len: i64) -> Result<Self> {
        Self::new(element, address, [len, 1], len)
    }

    fn read(self, memory: &mut Memory) -> Result<Matrix> {
        Ok(Matrix {
            rows: self.1.rows,
            values: self.1.element.to_complex(self.1.read(memory, self.0, 0)?),
        })
    }

    fn write(self, memory: &mut Memory, values: &[Complex64]) -> Result {
        self.1.write(memory, self.0, 0, &self.1.element.to_parts(values))
    }

    /// Reads a matrix that the routine is free to destroy, and does so.
    fn consume(self, memory: &mut Memory) -> Result<Matrix> {
        let matrix = self.read(memory)?;
        self.write(memory, &vec![Complex64::new(f64::NAN, f64::NAN); matrix.values.len()])
            .map(|()| matrix)
    }
}

/// The one type that all of `codes` must name.
fn same_type(codes: &[u32]) -> Result<Element> {
    let element = Element::from_code(codes[0])?;
    let is_supported = matches!(element.format, Format::F32 | Format::F64)
        && codes.iter().all(|&code| code == codes[0]);
    ensure!(is_supported, InvalidValue, "the data types {codes:?} are not a supported combination");
    Ok(element)
}

fn real_type(code: u32, of: Element) -> Result<Element> {
    let real = Element { complex: false, ..of };
    ensure!(
        Element::from_code(code)? == real,
        InvalidValue,
        "the values must have the matrix's real type"
    );
    Ok(real)
}

/// Whether a `cusolverEigMode_t` asks for vectors.
fn wants_vectors(mode: u32) -> Result<bool> {
    ensure!(mode <= 1, InvalidValue, "{mode} is not an eigenvalue mode");
    Ok(mode == 1)
}

#[unsafe(no_mangle)]
extern "C" fn cusolverGetVersion(version: Out<i32>) -> Code {
    put(version, 12_000).map_or(CUSOLVER.invalid_value, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnCreate(solver: Out<usize>) -> Code {
    CUSOLVER.call("cusolverDnCreate", |device| put(solver, device.objects.insert(Solver(DEFAULT))))
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnDestroy(solver: usize) -> Code {
    CUSOLVER.call("cusolverDnDestroy", |device| device.objects.remove::<Solver>(solver))
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnCreateParams(params: Out<usize>) -> Code {
    CUSOLVER.call("cusolverDnCreateParams", |device| put(params, device.objects.insert(Params)))
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnDestroyParams(params: usize) -> Code {
    CUSOLVER.call("cusolverDnDestroyParams", |device| device.objects.remove::<Params>(params))
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnSetStream(solver: usize, stream: usize) -> Code {
    CUSOLVER.call("cusolverDnSetStream", |device| {
        device.objects.get(solver).map(|solver| *solver = Solver(stream))
    })
}

impl Device {
    fn solver_stream(&mut self, solver: usize, params: usize) -> Result<usize> {
        if params != 0 {
            self.objects.get::<Params>(params)?;
        }
        Ok(self.objects.get::<Solver>(solver)?.0)
    }

    fn solve(
        &mut self,
        stream: usize,
        routine: Routine,
        on_device: (u64, usize),
        on_host: (u64, usize),
        info: u64,
    ) -> Result {
        let has_room = on_device.1 >= DEVICE_BYTES && on_host.1 >= HOST_BYTES && on_host.0 != 0;
        ensure!(has_room, InvalidValue, "a workspace is smaller than the size query said");
        self.submit_library("cuSOLVER", stream, on_device, move |memory| {
            let outcome = routine(memory)? as i32;
            memory
                .write(info, size_of::<i32>())
                .map(|bytes| bytes.copy_from_slice(&outcome.to_le_bytes()))
        })
    }
}

/// Exports a routine and its size query. The query lacks the argument in brackets, and `$body`
/// checks the arguments and makes a [`Routine`].
macro_rules! routine {
    ($name:ident, $query:ident, ($($argument:ident: $type:ty),+) $([$extra:ident])? ($compute:ident) => $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $query(
            solver: usize, params: usize, $($argument: $type,)+ $compute: u32, on_device: Out<usize>, on_host: Out<usize>,
        ) -> Code {
            CUSOLVER.call(stringify!($query), |device| {
                $(let $extra = 0;)?
                device.solver_stream(solver, params)?;
                drop($body?);
                put(on_device, DEVICE_BYTES).and(put(on_host, HOST_BYTES))
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $name(
            solver: usize, params: usize, $($argument: $type,)+ $($extra: u64,)? $compute: u32,
            on_device: u64, device_bytes: usize, on_host: u64, host_bytes: usize, info: u64,
        ) -> Code {
            CUSOLVER.call(stringify!($name), |device| {
                let stream = device.solver_stream(solver, params)?;
                device.solve(stream, $body?, (on_device, device_bytes), (on_host, host_bytes), info)
            })
        }
    };
}

routine! {
    cusolverDnXgetrf, cusolverDnXgetrf_bufferSize, (m: i64, n: i64, a_type: u32, a: u64, lda: i64) [swaps] (compute)
    => lu(Operand::new(same_type(&[a_type, compute])?, a, [m, n], lda)?, swaps)
}

fn lu(a: Operand, swaps: u64) -> Result<Routine> {
    Ok(Box::new(move |memory| {
        let mut matrix = a.read(memory)?;
        let rows = linalg::lu(&mut matrix);
        let bytes: Vec<u8> = rows.iter().flat_map(|&row| (row as i64 + 1).to_le_bytes()).collect();
        memory.write(swaps, bytes.len())?.copy_from_slice(&bytes);
        a.write(memory, &matrix.values)?;
        Ok((0..rows.len()).find(|&k| matrix[(k, k)] == Complex64::ZERO).map_or(0, |k| k + 1))
    }))
}

routine! {
    cusolverDnXgeqrf, cusolverDnXgeqrf_bufferSize, (m: i64, n: i64, a_type: u32, a: u64, lda: i64, tau_type: u32, tau: u64) (compute)
    => qr(Operand::new(same_type(&[a_type, tau_type, compute])?, a, [m, n], lda)?, tau)
}

fn qr(a: Operand, factors: u64) -> Result<Routine> {
    let factors = Operand::vector(a.1.element, factors, a.1.rows.min(a.1.columns) as i64)?;
    Ok(Box::new(move |memory| {
        let mut matrix = a.read(memory)?;
        factors.write(memory, &linalg::qr(&mut matrix))?;
        a.write(memory, &matrix.values).map(|()| 0)
    }))
}

routine! {
    cusolverDnXsyevd, cusolverDnXsyevd_bufferSize,
    (mode: u32, triangle: u32, n: i64, a_type: u32, a: u64, lda: i64, w_type: u32, w: u64) (compute)
    => eigh(Operand::new(same_type(&[a_type, compute])?, a, [n, n], lda)?, triangle, (w_type, w), wants_vectors(mode)?)
}

fn eigh(
    a: Operand,
    triangle: u32,
    (value_type, values): (u32, u64),
    keeps_vectors: bool,
) -> Result<Routine> {
    ensure!(triangle == 0, NotSupported, "the simulator reads only the lower triangle");
    let values = Operand::vector(real_type(value_type, a.1.element)?, values, a.1.rows as i64)?;
    Ok(Box::new(move |memory| {
        let Some((found, vectors)) = linalg::eigh(&a.consume(memory)?) else { return Ok(1) };
        if keeps_vectors {
            a.write(memory, &vectors.values)?;
        }
        values.write(memory, &found).map(|()| 0)
    }))
}

routine! {
    cusolverDnXgesvd, cusolverDnXgesvd_bufferSize,
    (u_job: u8, vt_job: u8, m: i64, n: i64, a_type: u32, a: u64, lda: i64, s_type: u32, s: u64,
     u_type: u32, u: u64, ldu: i64, vt_type: u32, vt: u64, ldvt: i64) (compute)
    => svd(Operand::new(same_type(&[a_type, u_type, vt_type, compute])?, a, [m, n], lda)?, (s_type, s), [(u_job, u, m, ldu), (vt_job, vt, n, ldvt)])
}

/// `sides` holds the job, the address, the size and the leading dimension of U and of V*.
fn svd(
    a: Operand,
    (value_type, values): (u32, u64),
    sides: [(u8, u64, i64, i64); 2],
) -> Result<Routine> {
    ensure!(a.1.rows >= a.1.columns, InvalidValue, "gesvd needs m >= n");
    let values = Operand::vector(real_type(value_type, a.1.element)?, values, a.1.columns as i64)?;
    let [left, right] = sides.map(|(job, address, size, leading)| {
        ensure!(
            b"AN".contains(&job),
            NotSupported,
            "the simulator does not know job {}",
            char::from(job)
        );
        Ok(Some(Operand::new(a.1.element, address, [size; 2], leading)?).filter(|_| job == b'A'))
    });
    let sides = [left?, right?];
    Ok(Box::new(move |memory| {
        let Some((found, vectors)) = linalg::svd(a.consume(memory)?) else { return Ok(1) };
        for (side, vectors) in sides.iter().zip(vectors) {
            side.map_or(Ok(()), |side| side.write(memory, &vectors.values))?;
        }
        values.write(memory, &found).map(|()| 0)
    }))
}

routine! {
    cusolverDnXgeev, cusolverDnXgeev_bufferSize,
    (left: u32, right: u32, n: i64, a_type: u32, a: u64, lda: i64, w_type: u32, w: u64,
     vl_type: u32, _vl: u64, _ldvl: i64, vr_type: u32, vr: u64, ldvr: i64) (compute)
    => eig(Operand::new(same_type(&[a_type, w_type, vl_type, vr_type, compute])?, a, [n, n], lda)?, w, [left, right], (vr, ldvr))
}

fn eig(
    a: Operand,
    values: u64,
    [left, right]: [u32; 2],
    (vectors, leading): (u64, i64),
) -> Result<Routine> {
    let (element, n) = (a.1.element, a.1.rows as i64);
    ensure!(!wants_vectors(left)?, NotSupported, "geev computes no left vectors");
    ensure!(element.complex, NotSupported, "the simulator has geev only for complex matrices");
    let values = Operand::vector(element, values, n)?;
    let vectors = wants_vectors(right)?
        .then(|| Operand::new(element, vectors, [n; 2], leading))
        .transpose()?;
    Ok(Box::new(move |memory| {
        let Some((found, right)) = linalg::eig(a.consume(memory)?) else { return Ok(1) };
        vectors.map_or(Ok(()), |vectors| vectors.write(memory, &right.values))?;
        values.write(memory, &found).map(|()| 0)
    }))
}
