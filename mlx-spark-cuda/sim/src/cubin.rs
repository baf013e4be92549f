//! What the simulator takes from a cubin: the PTX that `-lineinfo` leaves in it, and each kernel's
//! use of registers. The machine code is ignored.

use std::collections::HashMap;
use std::ffi::CStr;

use crate::fault::{Result, fault};

/// How a cubin starts.
pub const MAGIC: &[u8] = b"\x7fELF";
const SECTION_HEADER_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
/// The format of an `.nv.info` record that has a payload.
const SIZED_RECORD: u8 = 4;
const REGISTER_COUNT: u8 = 0x2f;
const FRAME_SIZE: u8 = 0x11;

/// What the assembler gave each thread of a kernel.
#[derive(Clone, Copy, Default)]
pub struct Resources {
    pub registers: u32,
    /// Local arrays and spilled registers.
    pub local_bytes: u32,
}

/// The contents of a cubin.
pub struct Cubin {
    pub ptx: String,
    pub resources: HashMap<String, Resources>,
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

fn name(table: &[u8], offset: usize) -> Option<&str> {
    CStr::from_bytes_until_nul(table.get(offset..)?).ok()?.to_str().ok()
}

/// Reads a cubin through `bytes(offset, len)`, because the driver is not told an image's length.
pub fn read<'a>(bytes: impl Fn(usize, usize) -> &'a [u8]) -> Result<Cubin> {
    let header = bytes(0, 64);
    let headers = bytes(number(&header[40..48]), number(&header[60..62]) * SECTION_HEADER_BYTES);
    let headers: Vec<&[u8]> = headers.chunks(SECTION_HEADER_BYTES).collect();
    let contents = |header: &[u8]| bytes(number(&header[24..32]), number(&header[32..40]));
    let names = headers.get(number(&header[62..64])).map_or(&[][..], |header| contents(header));
    let section = |wanted: &str| {
        let header =
            headers.iter().find(|header| name(names, number(&header[..4])) == Some(wanted));
        header.map(|h| contents(h)).ok_or_else(|| {
            fault!(InvalidImage, "the cubin has no {wanted}: compile with -lineinfo")
        })
    };
    let ptx = String::from_utf8_lossy(section(".nv_debug_ptx_txt")?).replace('\0', "\n");
    let resources = resources(section(".nv.info")?, section(".symtab")?, section(".strtab")?);
    Ok(Cubin {
        ptx,
        resources: resources
            .ok_or_else(|| fault!(InvalidImage, "the cubin's .nv.info is damaged"))?,
    })
}

fn resources(mut info: &[u8], symbols: &[u8], names: &[u8]) -> Option<HashMap<String, Resources>> {
    let mut kernels = HashMap::<String, Resources>::new();
    while let [format, attribute, low, high, rest @ ..] = info {
        let payload;
        (payload, info) = rest.split_at_checked(if *format == SIZED_RECORD {
            number(&[*low, *high])
        } else {
            0
        })?;
        if let (REGISTER_COUNT | FRAME_SIZE, Some((symbol, value))) =
            (*attribute, payload.split_at_checked(4))
        {
            let symbol = symbols.get(number(symbol) * SYMBOL_BYTES..)?.get(..4)?;
            let kernel = kernels.entry(name(names, number(symbol))?.into()).or_default();
            let field = if *attribute == REGISTER_COUNT {
                &mut kernel.registers
            } else {
                &mut kernel.local_bytes
            };
            *field = number(value) as u32;
        }
    }
    Some(kernels)
}
